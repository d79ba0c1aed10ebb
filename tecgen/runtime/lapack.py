"""The addresses of SciPy's LAPACK and BLAS routines, which kernels call directly."""

import ctypes
import functools
import importlib

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def address(routine: str) -> int:
    """Where a routine such as ``"dgeqrt"`` is. It takes 32-bit integers, all by reference."""
    for library in ("cython_lapack", "cython_blas"):
        capsule = importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__.get(routine)
        if capsule is not None:
            return int(_capsule_pointer(capsule, _capsule_name(capsule)))
    raise ImportError(f"this SciPy has no routine {routine}")
