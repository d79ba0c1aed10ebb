"""The CPU rules, in order. The first that matches wins; the last matches anything."""

from tecgen.schedules.cpu.contraction import PackedContraction, SmallProducts
from tecgen.schedules.cpu.maps import Gather, Map, Transpose
from tecgen.schedules.cpu.primitives import Lapack, MatrixPerLane
from tecgen.schedules.cpu.reduction import InnerReduction, MatrixVector, OuterReduction

STAGE_RULES = (
    SmallProducts(),
    PackedContraction(),
    OuterReduction(),
    MatrixVector(),
    InnerReduction(),
    Transpose(),
    Gather(),
    Map(),
)
PRIMITIVE_RULES = (MatrixPerLane(), Lapack())
