"""A tour of tecgen: a program for one item, an op of your own, hard inputs, and speed."""

import inspect
import re
import sys
import warnings

import kalman
import numpy as np
import peers

import tecgen as tg
from tecgen.tools.bench.cases import Case
from tecgen.tools.cli.bench import report


@tg.jit
def smooth(x: tg.Tensor, w: tg.Tensor) -> tg.Tensor:
    k = tg.reduce_axis(w.shape[0])
    return tg.compute((x.shape[0] - w.shape[0] + 1,), lambda i: tg.sum(x[i + k] * w[k], axis=k))


def vector_loop(assembly: str) -> list[str]:
    """The lines of the block with the most vector multiplications."""
    product = re.compile(r"(fmadd\d+|mul)p[sd]|fmla\s+v")
    blocks = re.split(r"^\.L\w+:.*\n", assembly, flags=re.MULTILINE)
    lines = max(blocks, key=lambda block: len(product.findall(block))).splitlines()
    first = next(n for n, line in enumerate(lines) if product.search(line))
    return lines[first:]


def show_a_bank_of_filters() -> None:
    print(kalman.__doc__, "\n", inspect.getsource(kalman.run), sep="\n", flush=True)
    peers.compare(kalman)


def show_generated_code() -> None:
    lowered = tg.lower(smooth, tg.Spec(("n",), "float32"), tg.Spec((16,), "float32"))
    print("\nAn op of your own, in index notation:\n", lowered.expression, sep="\n")
    print("\nIts schedule:", lowered.schedule.splitlines()[0].removeprefix("# "))
    print("From its inner loop:", *vector_loop(lowered.source)[:6], sep="\n")


def show_hard_inputs() -> None:
    large = np.array([5e25, 12e25], np.float32)
    rank_one = (0.1 * np.outer([1, 2, 3], [1, 3, 7])).astype(np.float32)
    print(f"\n{'float32 input':<42}{'exact':>10}{'tecgen':>10}{'NumPy':>10}")
    with warnings.catch_warnings(action="ignore"):
        for problem, *values in [
            ("norm of [5e25, 12e25]", 1.3e26, tg.norm(large), np.linalg.norm(large)),
            ("largest entry of a rank-one pinv", 210 / 826, tg.pinv(rank_one).max(),
             np.linalg.pinv(rank_one).max()),
        ]:  # fmt: skip
            print(f"{problem:<42}" + "".join(f"{value:>10.4g}" for value in values))


def show_speed() -> int:
    print("\nSpeed on this machine:\n", flush=True)
    cases = [
        Case("pinv", (("float32", (50_000, 3, 3)),)),
        Case("lstsq", (("float64", (20_000, 6, 3)), ("float64", (20_000, 6, 1)))),
        Case("matmul", (("float32", (100_000, 4, 4)),) * 2),
        Case("matmul", (("float32", (1024, 1024)),) * 2),
        Case("norm", (("float32", (2_000_000, 3)),), {"p": 2}),
        Case("pinv", (("float64", (2, 200, 300)),)),
    ]
    return report(cases, ["numpy"], rounds=2)


if __name__ == "__main__":
    show_a_bank_of_filters()
    show_generated_code()
    show_hard_inputs()
    sys.exit(show_speed())
