"""The builders' types, for annotations in modules that must load neither TVM nor CUDA."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tecgen.codegen.c.module import CModule as CModule
    from tecgen.codegen.cpu.builder import CpuBuilder as CpuBuilder
    from tecgen.codegen.cpu.module import CpuModule as CpuModule
    from tecgen.codegen.cuda.builder import GpuBuilder as GpuBuilder
    from tecgen.codegen.cuda.module import GpuModule as GpuModule
    from tecgen.codegen.lanes.problem import LaneProblem as LaneProblem, RightSide as RightSide
    from tecgen.codegen.memory import Array as Array
    from tecgen.codegen.serial import SerialProblem as SerialProblem
    from tecgen.codegen.stage_builder import StageBuilder as StageBuilder
    from tecgen.codegen.values import Value as Value
    from tecgen.runtime.cuda.cusolver import Batch as Batch, Solver as Solver
else:

    def __getattr__(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Any
