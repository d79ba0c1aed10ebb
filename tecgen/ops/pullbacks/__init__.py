"""The hand-derived gradients of the primitives. Every other gradient is generated.

None builds an ``m`` by ``m`` temporary for a tall matrix.
"""

from tecgen.ops.pullbacks import decompositions, determinant, solvers  # noqa: F401
