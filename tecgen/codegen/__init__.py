"""From a lowered program to machine code. The only package that imports the TVM compiler."""

from tecgen.runtime import imports

imports.ffi()
imports.import_quietly("tvm", without=("torch",))
