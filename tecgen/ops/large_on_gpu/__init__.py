"""The primitives for large matrices on a GPU: cuSOLVER's routines, with ordinary ops around them.

cuSOLVER sees only finite matrices that are scaled by powers of two. It is column-major, so it gets
and gives the transpose of each matrix.
"""

from tecgen.ops.large_on_gpu import factorizations, least_squares, lu  # noqa: F401
