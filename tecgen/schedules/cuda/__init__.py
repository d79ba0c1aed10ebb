"""The CUDA rules, in order. The first that matches wins; the last matches anything."""

from collections.abc import Sequence
from typing import Any

from tecgen.ir.graph import Primitive
from tecgen.ir.updates import Update
from tecgen.schedules.chains import Chain
from tecgen.schedules.cuda.blas import CublasProduct
from tecgen.schedules.cuda.contraction import ProductPerThread, TiledContraction
from tecgen.schedules.cuda.items import ItemPerThread, SerialPerThread
from tecgen.schedules.cuda.maps import CoalescedMap, TiledTranspose
from tecgen.schedules.cuda.matrices import Cusolver, MatrixPerTeam, MatrixPerThread
from tecgen.schedules.cuda.reduction import ColumnReduction, WarpMatrixVector, WarpReduction
from tecgen.schedules.cuda.updates import UpdatePerThread
from tecgen.schedules.rule import GpuRule
from tecgen.schedules.stage import Stage

RULES: dict[type, Sequence[GpuRule[Any]]] = {
    Stage: (
        CublasProduct(),
        TiledContraction(),
        ProductPerThread(),
        ColumnReduction(),
        WarpMatrixVector(),
        WarpReduction(),
        TiledTranspose(),
        CoalescedMap(),
    ),
    Primitive: (SerialPerThread(), MatrixPerTeam(), MatrixPerThread(), Cusolver()),
    Update: (UpdatePerThread(),),
    Chain: (ItemPerThread(),),
}
