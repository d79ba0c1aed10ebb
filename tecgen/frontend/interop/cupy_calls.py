"""What a repeated call on CuPy's arrays depends on. ``GpuPlan.shortcut`` runs it."""

from collections.abc import Hashable
from typing import Any


def quick_mode() -> Hashable:
    return "cupy"


def quick_form(array: Any) -> Hashable:
    return (array.dtype, array.shape, array.device.id) if array.flags.c_contiguous else None
