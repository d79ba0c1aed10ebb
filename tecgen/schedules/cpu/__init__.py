"""The CPU rules, in order. The first that matches wins; the last matches anything."""

from collections.abc import Sequence
from typing import Any

from tecgen.ir.graph import Primitive
from tecgen.ir.updates import Update
from tecgen.schedules.chains import Chain
from tecgen.schedules.cpu.chain import ItemPerLane
from tecgen.schedules.cpu.columns import ColumnPerLane
from tecgen.schedules.cpu.contraction import PackedContraction, SmallProducts
from tecgen.schedules.cpu.gather import Gather
from tecgen.schedules.cpu.maps import Cells, Map, Transpose
from tecgen.schedules.cpu.primitives import Lapack, MatrixPerLane, Serial
from tecgen.schedules.cpu.reduction import InnerReduction, MatrixVector, OuterReduction
from tecgen.schedules.cpu.triangular import Triangular
from tecgen.schedules.cpu.updates import InPlace
from tecgen.schedules.rule import CpuRule
from tecgen.schedules.stage import Stage

STAGE_RULES = (
    Cells(),
    SmallProducts(),
    PackedContraction(),
    Triangular(),
    OuterReduction(),
    MatrixVector(),
    InnerReduction(),
    Transpose(),
    Gather(),
    Map(),
)

RULES: dict[type, Sequence[CpuRule[Any]]] = {
    Stage: STAGE_RULES,
    Primitive: (ColumnPerLane(), Serial(), MatrixPerLane(), Lapack()),
    Update: (InPlace(),),
    Chain: (ItemPerLane(),),
}
