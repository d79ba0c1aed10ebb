"""Prints the flash, the stack and the scratch memory that the examples take on a Cortex-M4.

It needs arm-none-eabi-gcc and its C library.
"""

import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tecgen as tg
from tecgen.tools.table import markdown

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path += map(str, (EXAMPLES, EXAMPLES / "portable"))
MAPPED = ("kalman", "spot_fit", "arm", "normals", "elastic")
COMPILER = """
    arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
    -Dm_NO_MALLOC -ffunction-sections -fdata-sections -fstack-usage -Wall -Wextra -pedantic
    -nostartfiles --specs=nano.specs -Wl,--gc-sections,--entry=m_f_with m.c -lm -o m.elf
"""


def programs() -> dict[str, tuple[Any, list[Any]]]:
    onboard = importlib.import_module("onboard")
    found = {f"portable/onboard.py: {name}": x for name, x in onboard.FUNCTIONS.items()}
    for example in map(importlib.import_module, MAPPED):
        specs = [tg.Spec(("n", *x.shape[1:]), x.dtype) for x in example.data(40)]
        found[f"{example.__name__}.py"] = example.run, specs
    return found


def measured(name: str, function: tuple[Any, list[Any]], folder: Path) -> dict[str, str]:
    tg.export(folder, {"f": function}, target="c")
    subprocess.run(COMPILER.split(), cwd=folder, check=True)
    sizes = subprocess.check_output(["arm-none-eabi-size", folder / "m.elf"]).split()
    usage = "".join(path.read_text() for path in folder.glob("*.su"))
    frames = [(name, int(size)) for name, size in re.findall(r":([\w.]+)\t(\d+)", usage)]
    # One stage runs at a time. Any other function may lie above it or below.
    deepest = max(size for name, size in frames if "_stage" in name)
    deepest += sum(size for name, size in frames if "_stage" not in name)
    header = (folder / "m.h").read_text()
    stated, scratch = re.findall(r"(?:Stack: up to|Scratch:) (.*) bytes", header)
    flash = int(sizes[6]) + int(sizes[7])
    headings = "Example", "Flash", "Stack", "Stack, as stated", "Scratch"
    return dict(zip(headings, map(str, (name, flash, deepest, stated, scratch)), strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as parent:
        rows = [measured(*entry, Path(parent) / "m") for entry in programs().items()]
    print(markdown(rows))
