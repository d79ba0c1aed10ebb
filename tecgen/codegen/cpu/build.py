"""Runs TVM's back end: scheduled TIR to assembly or to an object file."""

import functools
import mmap
from collections.abc import Sequence
from typing import Any

from tecgen.codegen.cpu.module import CpuModule
from tecgen.codegen.cpu.pool import PoolModule
from tecgen.codegen.cpu.systems import system_of
from tecgen.codegen.stages import Scheduled
from tecgen.codegen.target import C_SOURCE, Target, gpu_target, host_target, vector_unit
from tecgen.codegen.tir import tirx, tvm
from tecgen.errors import OptionError
from tecgen.ir import functions as fn
from tecgen.ir.graph import Compute, Loop, Program
from tecgen.ir.scalar import SERIES_COST, Apply, applies, loads
from tecgen.runtime import features, files, host
from tecgen.runtime.background import interruptibly
from tecgen.runtime.loader import Artifact

llvm = tvm.target.codegen
_TRIPLES = ("x86_64-linux-gnu", "aarch64-linux-gnu")
# Several times what LLVM was seen to take
_BYTES_TO_COMPILE, _BYTES_FOR_A_STEP = 128 << 20, 1 << 20
# The schedules have done this already, and doing it again doubles the compile time.
_LLVM_OPTIONS = [
    "-unroll-runtime:bool=false",
    "-vectorize-loops:bool=false",
    "-unroll-allow-partial:bool=false",
    # TVM always adds debug information. Nothing reads where its variables lie.
    "-livedebugvalues-input-bb-limit:uint=0",
    "-livedebugvalues-input-dbg-value-limit:uint=0",
]
# LLVM would save registers by finishing one vector's series before it starts the next.
_INTERLEAVED = "-misched-regpressure:bool=false"


def find_target(name: str) -> Target:
    """The target that a user's name for it stands for."""
    if name in ("cpu", "c"):
        return host_target() if name == "cpu" else C_SOURCE
    kind, _, cpu = str(name).partition(":")
    if kind == "cuda":
        return gpu_target(cpu if name != "cuda" else None)
    for triple in _TRIPLES[1:] if cpu == "aarch64" else _TRIPLES:
        wanted = "generic" if cpu == "aarch64" else cpu
        family = tvm.target.Target({"kind": "llvm", "mtriple": triple})
        if kind == "cpu" and wanted in llvm.llvm_get_cpu_archlist(family):
            features = _features_of(wanted, triple)
            if triple.startswith("x86") and "64bit" not in features:  # LLVM would end the process
                raise OptionError(f"target={name!r} is a 32-bit CPU, which is not supported")
            return Target(wanted, triple, *vector_unit(features, triple.startswith("aarch64")))
    raise OptionError(
        f"target={name!r} is not known",
        "Use 'cpu', 'cpu:aarch64', 'cpu:' and an LLVM CPU name such as x86-64-v3, 'c', 'cuda', "
        "or 'cuda:' and an architecture such as sm_90.",
    )


def _features_of(cpu: str, triple: str) -> frozenset[str]:
    described = tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": cpu})
    return frozenset(map(str, llvm.llvm_get_cpu_features(described)))


def _host_cpu() -> str:
    """LLVM takes some virtual machines for 32-bit CPUs, and would then end the process."""
    name = str(llvm.llvm_get_system_cpu())
    is_wrong = host.cpu().architecture == "x86_64" and "64bit" not in _features_of(
        name, _TRIPLES[0]
    )
    return "x86-64" if is_wrong else name


def _is_mostly_series(program: Program) -> bool:
    """Whether its time goes to long chains of dependent steps, as in ``exp``, and not to products
    or algorithms that need every register."""
    steps = [step for step in program.all_steps if not isinstance(step, Loop)]
    stages = [step for step in steps if isinstance(step, Compute)]
    sums = (x.source for stage in stages for x in stage.reductions if not x.is_short)
    if len(stages) < len(steps) or any(applies(x, fn.MUL) and len(loads(x)) > 1 for x in sums):
        return False
    costs = [x.op.cost for stage in stages for x in stage.parts if isinstance(x, Apply)]
    return 2 * sum(cost for cost in costs if cost >= SERIES_COST) > sum(costs)


def _llvm_target(target: Target, is_interleaved: bool = False) -> Any:
    options = [*_LLVM_OPTIONS, *[_INTERLEAVED] * is_interleaved]
    settings: dict[str, Any] = {"kind": "llvm", "opt-level": 2, "cl-opt": options}
    if target.cpu is None:
        settings["mcpu"] = _host_cpu()
        # A virtual machine can hide features that the CPU's name implies.
        settings["mattr"] = [f"-{name}" for name in features.absent_from_host()]
    else:
        settings |= {"mcpu": target.cpu, "mtriple": target.triple}
    described = tvm.target.Target(settings)
    return described.with_host(described)


def required_features(target: Target) -> list[str]:
    """Those of ``features.FEATURES`` that code for ``target`` may use."""
    present = set(map(str, llvm.llvm_get_cpu_features(_llvm_target(target))))
    if target.cpu is None:
        present -= set(features.absent_from_host())
    return [name for name in features.FEATURES.get(architecture(target), ()) if name in present]


def architecture(target: Target) -> str:
    return target.triple.partition("-")[0] if target.triple else host.cpu().architecture


def _most_bytes(compiled: Any) -> int:
    """A bound on an object file: no line of assembly makes three times its length of it."""
    return 3 * len(compiled.inspect_source("asm")) + 4096


def _written(compiled: Any) -> bytes:
    """TVM gives object code only as a file, and LLVM ends the process if a write fails."""
    with files.temporary("kernel.o") as path:
        files.require_room(path, lambda: _most_bytes(compiled))
        compiled.write_to_file(str(path), "o")
        return path.read_bytes()


def _require_memory(size: int) -> None:
    """LLVM ends the process if an allocation fails, as one does under ``ulimit -v``."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise MemoryError(f"compiling this program may need {size >> 20} MB more") from None


class CpuBuild:
    def __init__(self, program: Program, choices: Sequence[Scheduled], target: Target) -> None:
        self.module = functools.partial(CpuModule, program, choices, target)
        self._target = _llvm_target(target, _is_mostly_series(program))
        self._memory = _BYTES_TO_COMPILE + _BYTES_FOR_A_STEP * len(program.all_steps)

    def tir(self) -> str:
        return str(self.module(for_reading=True).ir_module().script())

    def source(self) -> str:
        module = self.module()
        _require_memory(self._memory)
        return interruptibly(lambda: str(self._compile(module).inspect_source("asm")))

    def artifact(self) -> Artifact:
        module = self.module()
        pool = _pool_code(module.target) if module.is_threaded else b""
        details = [[*module.routines], module.shares_calls, module.is_watched, len(pool)]
        return Artifact(pool + self.object_code(module), details)

    def object_code(self, module: CpuModule | PoolModule) -> bytes:
        _require_memory(self._memory)
        return interruptibly(lambda: _written(self._compile(module)))

    def _compile(self, module: CpuModule | PoolModule) -> Any:
        # The loops are final, so none of TVM's simplifying passes run: they are not IEEE.
        bind = tirx.transform.BindTarget(self._target)
        for_python = tvm.transform.Sequential([bind, tirx.transform.MakePackedAPI()])
        lowered = bind(module.ir_module(None if module.is_for_c else for_python))
        lowered = tirx.transform.LowerTVMBuiltin()(lowered)
        return tvm.get_global_func("target.build.llvm")(lowered, self._target)


@functools.cache
def _pool_code(target: Target) -> bytes:
    """It is compiled once, and stored with each kernel, so that any other entry may be deleted."""
    return CpuBuild(Program((), ()), [], target).object_code(PoolModule(system_of(target)))
