"""What a schedule knows about a GPU."""

import re

from tecgen.errors import OptionError
from tecgen.schedules.target import GpuTarget

WARP, BLOCK = 32, 256


def gpu_target(architecture: str | None = None, device: int = 0) -> GpuTarget:
    """The target for an architecture such as ``"sm_90"``, or else for a GPU that is present."""
    if architecture is None:
        from tecgen.runtime.cuda import driver

        gpu = driver.device(device)
        return GpuTarget(None, None, 4, 255, identity=gpu.name, architecture=gpu.architecture)
    if not re.fullmatch(r"sm_\d{2,3}", architecture, re.ASCII):
        raise OptionError(f"{architecture!r} is not a CUDA architecture, such as sm_90")
    return GpuTarget(None, None, 4, 255, architecture=architecture)
