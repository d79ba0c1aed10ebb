# cmake -S . -B build -DFITTING=/absolute/path/to/fitting && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(sensitivity CXX)

set(FITTING "${CMAKE_SOURCE_DIR}/fitting" CACHE PATH "The folder that export_fitting.py wrote")
find_package(Threads REQUIRED)

add_library(fitting STATIC IMPORTED)
set_target_properties(fitting PROPERTIES
    IMPORTED_LOCATION "${FITTING}/libfitting.a"
    INTERFACE_INCLUDE_DIRECTORIES "${FITTING}"
    INTERFACE_LINK_LIBRARIES "Threads::Threads;m")

add_executable(sensitivity sensitivity.cpp)
target_link_libraries(sensitivity PRIVATE fitting)
