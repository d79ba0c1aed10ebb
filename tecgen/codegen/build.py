"""Runs TVM's back end: scheduled TIR to assembly or to an object file."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx
from tvm.target import codegen as llvm

from tecgen.codegen.module import Module
from tecgen.errors import OptionError
from tecgen.ir.graph import Program
from tecgen.runtime import host
from tecgen.runtime.loader import Artifact
from tecgen.schedules.choose import Choice
from tecgen.schedules.target import Target, host_target, vector_unit

_TRIPLES = ("x86_64-linux-gnu", "aarch64-linux-gnu")
# A virtual machine can hide features that the CPU's name implies: LLVM's name -> Linux's.
_MASKABLE = {"avx": "avx", "avx2": "avx2", "fma": "fma", "f16c": "f16c", "avx512f": "avx512f"}
_MASKABLE_ON_ARM = {"sve": "sve"}
# The schedules have done this already, and doing it again doubles the compile time.
_LLVM_OPTIONS = [
    "-unroll-runtime:bool=false",
    "-vectorize-loops:bool=false",
    "-unroll-allow-partial:bool=false",
]


def find_target(name: str) -> Target:
    """The target called ``"cpu"``, ``"cpu:aarch64"`` or ``"cpu:"`` and an LLVM CPU name."""
    if name == "cpu":
        return host_target()
    kind, _, cpu = str(name).partition(":")
    if kind == "cuda":
        raise OptionError(f"target={name!r}: this version of tecgen has no CUDA back end")
    for triple in _TRIPLES[1:] if cpu == "aarch64" else _TRIPLES:
        wanted = "generic" if cpu == "aarch64" else cpu
        family = tvm.target.Target({"kind": "llvm", "mtriple": triple})
        if kind == "cpu" and wanted in llvm.llvm_get_cpu_archlist(family):
            described = tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": wanted})
            features = frozenset(map(str, llvm.llvm_get_cpu_features(described)))
            return Target(wanted, triple, *vector_unit(features, triple.startswith("aarch64")))
    raise OptionError(
        f"target={name!r} is not known",
        "Use 'cpu', 'cpu:aarch64', or 'cpu:' and an LLVM CPU name such as x86-64-v3.",
    )


def _llvm_target(target: Target) -> Any:
    settings: dict[str, Any] = {"kind": "llvm", "opt-level": 2, "cl-opt": _LLVM_OPTIONS}
    if target.cpu is None:
        cpu = host.cpu()
        maskable = _MASKABLE if cpu.architecture == "x86_64" else _MASKABLE_ON_ARM
        settings["mcpu"] = llvm.llvm_get_system_cpu()
        settings["mattr"] = [f"-{n}" for n, flag in maskable.items() if flag not in cpu.features]
    else:
        settings |= {"mcpu": target.cpu, "mtriple": target.triple}
    described = tvm.target.Target(settings)
    return described.with_host(described)


class Build:
    def __init__(self, program: Program, choices: Sequence[Choice], target: Target) -> None:
        self._module = functools.partial(Module, program, choices, target)
        self._target = _llvm_target(target)

    def tir(self) -> str:
        return str(self._module(for_reading=True).ir_module().script())

    def assembly(self) -> str:
        return str(self._compile(self._module(for_reading=False)).inspect_source("asm"))

    def artifact(self) -> Artifact:
        module = self._module(for_reading=False)
        with tempfile.TemporaryDirectory(prefix="tecgen-") as folder:
            path = Path(folder) / "kernel.o"
            self._compile(module).write_to_file(str(path))
            return Artifact(path.read_bytes(), tuple(module.routines))

    def _compile(self, module: Module) -> Any:
        # The loops are final, so none of TVM's simplifying passes run: they are not IEEE.
        passes = [
            tirx.transform.BindTarget(self._target),
            tirx.transform.MakePackedAPI(),
            tirx.transform.LowerTVMBuiltin(),
        ]
        lowered = tvm.transform.Sequential(passes)(module.ir_module())
        return tvm.get_global_func("target.build.llvm")(lowered, self._target)
