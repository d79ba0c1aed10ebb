"""What schedules and generated code know about the machine."""

import functools
import re
from dataclasses import dataclass, field
from typing import ClassVar

from tecgen.errors import OptionError
from tecgen.ir.dtypes import DType, real_part
from tecgen.runtime import features, host

WARP, BLOCK = 32, 256


@dataclass(frozen=True)
class Target:
    """A CPU. ``cpu`` is LLVM's name for it, or ``None`` for this machine."""

    cpu: str | None
    triple: str | None
    vector_bytes: int
    registers: int
    has_fma: bool = True
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    identity: str = ""
    kind: ClassVar[str] = "cpu"

    def lanes(self, dtype: DType) -> int:
        """Elements in a vector. A complex vector is two registers, of this many parts each."""
        return min(self.vector_bytes // real_part(dtype).itemsize, 16)


@dataclass(frozen=True)
class GpuTarget(Target):
    """Compiled code depends on the architecture alone, and tuning on the model too."""

    architecture: str = ""
    identity: str = field(default="", repr=False)
    kind: ClassVar[str] = "cuda"

    def lanes(self, dtype: DType) -> int:
        return 1

    @property
    def shared_bytes(self) -> int:
        """What a block can ask for, on every GPU that runs code for this major architecture."""
        major = int(self.architecture.removeprefix("sm_")) // 10
        return {7: 64, 8: 99, 9: 227, 10: 227, 11: 227, 12: 99}.get(major, 48) << 10


@dataclass(frozen=True)
class CTarget(Target):
    """Whatever a C compiler has code for."""

    kind: ClassVar[str] = "c"

    def lanes(self, dtype: DType) -> int:
        return 1


C_SOURCE = CTarget(None, None, 8, 16, has_fma=False, identity="C")


def vector_unit(features: frozenset[str], is_arm: bool) -> tuple[int, int, bool]:
    """The width in bytes and the number of the vector registers, and whether it has an FMA."""
    if is_arm:
        return 16, 32, True
    if "avx512f" in features:
        return 64, 32, True
    return (32 if "avx" in features else 16), 16, "fma" in features


@functools.cache
def host_target() -> Target:
    cpu = host.cpu()
    # Only these, so that a new kernel or a new NumPy does not make it another machine.
    usable = features.FEATURES.get(cpu.architecture, {}).keys() - features.absent_from_host()
    return Target(
        None,
        None,
        *vector_unit(cpu.features, cpu.architecture == "aarch64"),
        l1_bytes=cpu.l1_bytes or Target.l1_bytes,
        l2_bytes=cpu.l2_bytes or Target.l2_bytes,
        identity=" ".join([cpu.architecture, cpu.model, *sorted(usable)]),
    )


def gpu_target(architecture: str | None = None, device: int = 0) -> GpuTarget:
    """The target for an architecture such as ``"sm_90"``, or else for a GPU that is present."""
    if architecture is None:
        from tecgen.runtime.cuda import driver

        gpu = driver.device(device)
        return GpuTarget(None, None, 4, 255, identity=gpu.name, architecture=gpu.architecture)
    if not re.fullmatch(r"sm_\d{2,3}", architecture, re.ASCII):
        raise OptionError(f"{architecture!r} is not a CUDA architecture, such as sm_90")
    return GpuTarget(None, None, 4, 255, architecture=architecture)
