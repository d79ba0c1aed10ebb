"""Times an exported pinv from C, in turns with the same call from Python."""

import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np

import tecgen as tg

SHAPES = {"batch": ("n", 5, 5), "one": (6, 7), "any": ("n", 6, 7)}


def build(folder: Path) -> Path:
    module, program = folder / "timed", folder / "from_c"
    tg.export(module, {n: (tg.pinv, [tg.Spec(shape, "float64")]) for n, shape in SHAPES.items()})
    sources = [Path(__file__).with_suffix(".c"), module / "libtimed.a"]
    command = ["cc", "-O2", "-I", module, *sources, "-lm", "-pthread", "-o", program]
    subprocess.run(command, check=True)
    return program


if __name__ == "__main__":
    x, rounds = np.random.default_rng(0).standard_normal((20_000, 5, 5)), []
    with tempfile.TemporaryDirectory() as folder:
        program = build(Path(folder))
        for _ in range(25):
            from_python = min(timeit.repeat(lambda: tg.pinv(x), number=1, repeat=200))
            output = subprocess.check_output([program], input=x.tobytes())
            rounds.append([from_python, *map(float, output.split())])
    labels = ["20000x5x5 from Python", "20000x5x5 from C", "6x7 from C", "1x6x7 from C"]
    for label, times in zip(labels, np.transpose(rounds) * 1e6, strict=True):
        print(f"{label:24} best {min(times):8.2f} µs, median round {np.median(times):8.2f} µs")
