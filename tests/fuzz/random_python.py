"""Random Python source: branches, loops, exits, aliases, writes, closures and exceptions."""

import itertools
import linecache
import math
from types import SimpleNamespace

import numpy as np

FLOATS, INTEGERS, ARRAYS = "abc", "jk", "xyuv"
_HEAD = """def function(x, y, key):
    n = len(x)
    a, b, c, j, k = x[0], 0.0, 0, 0, key % n
    u, v = np.zeros(n), y.copy()
    box, state, best = [0.5, y[1]], SimpleNamespace(p=1.0), None

    def bump(t):
        nonlocal c
        c = c + math.sin(t)
        return c
"""
_TAIL = """
    last = -1.0 if best is None else best
    return a + 2 * b + 3 * c + j / 8 + k / 16 + box[0] - box[1] + state.p + last + (u - v).sum()
"""
_numbers = itertools.count()


def defined(source):
    """As a notebook's cell is, so that its source can be found."""
    file = f"<random python {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"np": np, "math": math, "SimpleNamespace": SimpleNamespace, "__name__": "drawn"}
    exec(compile(source, file, "exec"), scope)
    return scope["function"]


def drawn(rng, size, may_raise=True):
    writer = _Writer(rng, size, may_raise)
    helper = ["def helper(x, u, a, b, j, k):", "    n, c, y, v = len(x), 0.0, x[::-1], u + 1"]
    writer.is_in_helper = True
    helper += [*writer.block(1, 2, (), False), "    return a - b"]
    writer.is_in_helper, writer.left = False, size
    body = [line for _ in range(3) for line in writer.block(1, 3, (), False)]
    return "\n".join([*helper, "", "", _HEAD, *body, _TAIL])


class _Writer:
    def __init__(self, rng, size, may_raise):
        self.rng, self.left, self._may_raise = rng, size // 3, may_raise
        self._names = (f"i{n}" for n in itertools.count())

    def _one_of(self, *makers):
        return self.rng.choice(makers)()

    def index(self, counters):
        rng = self.rng
        own = rng.choice([*counters, *counters, *INTEGERS, str(rng.randrange(4))])
        other = rng.choice([*counters, *INTEGERS])
        return rng.choice([f"{own} % n", f"({own} + {other}) % n", f"-1 - {own} % n"])

    def number(self, counters, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.3:
            return self._one_of(
                lambda: rng.choice(FLOATS),
                lambda: f"{rng.choice(ARRAYS)}[{self.index(counters)}]",
                lambda: f"{rng.choice(ARRAYS)}[{self.index(counters)}]",
                lambda: f"{rng.uniform(-1, 1):.3f}",
            )
        p, q = (self.number(counters, depth - 1) for _ in range(2))
        own = [f"bump({p})", f"box[{rng.randrange(2)}]", "state.p"]
        own += [f"helper({rng.choice(ARRAYS)}, {rng.choice(ARRAYS)}, {p}, {q}, j, k)"] * (depth > 1)
        return self._one_of(
            lambda: f"({p} + {q}) / 2",
            lambda: f"math.sin({p} * {q} + 1)",
            lambda: f"np.tanh({p} - {q})",
            lambda: f"{rng.choice(['min', 'max'])}({p}, {q} + 0.013)",
            lambda: f"({p} if {self.test(counters, 0)} else {q})",
            lambda: f"{rng.choice(ARRAYS)}[: 1 + {rng.choice([*counters, 'k'])} % n].mean()",
            lambda: p if self.is_in_helper else rng.choice(own),
        )

    def test(self, counters, depth=1):
        rng = self.rng
        if depth and rng.random() < 0.3:
            p, q = self.test(counters, 0), self.test(counters, 0)
            return rng.choice([f"({p} and {q})", f"({p} or {q})", f"not ({p} or {q})"])
        return self._one_of(
            lambda: f"{self.number(counters, depth)} > {rng.uniform(-0.5, 0.5):.5f}",
            lambda: f"-0.6123 < {self.number(counters, 0)} < 0.4321",
            lambda: f"{rng.choice([*counters, *INTEGERS])} % {rng.randint(2, 4)} == 0",
        )

    def block(self, level, count, counters, is_in_loop):
        lines = []
        for _ in range(self.rng.randint(1, count)):
            is_compound = self.left > 0 and level < 4 and self.rng.random() < 0.5
            self.left -= 1
            if is_compound:
                lines += self.compound(level, counters, is_in_loop)
            else:
                lines.append("    " * level + self.simple(counters))
        return lines

    def simple(self, counters):
        rng, value = self.rng, self.number(counters)
        p, q = rng.sample("uv", 2)
        target, source = rng.choice(ARRAYS), rng.choice(ARRAYS)
        own = [f"box[{rng.randrange(2)}] = {value}", f"state.p += {value} / 4", f"best = {value}"]
        renamings = [f"{p} = {x}" for x in (f"np.sin({source}) * 0.9", f"{source}.copy()", source)]
        renamings.append(f"{p}, {q} = {q}, {p}")
        return self._one_of(
            lambda: f"{rng.choice(FLOATS)} = {value}",
            lambda: f"{rng.choice(FLOATS)} += {value} / 4",
            lambda: "a, b = b, a",
            lambda: f"{rng.choice(INTEGERS)} = (j + {rng.choice([*counters, 'k'])} + 1) % 7",
            lambda: f"{target}[{self.index(counters)}] = {value}",
            lambda: f"{target}[{self.index(counters)}] += {value} / 4",
            lambda: rng.choice([f"{target}[1:] = {source}[:-1] * 0.9", f"{target} *= 0.9"]),
            lambda: rng.choice([*renamings, f"{target}[{source} > 0.123] *= 0.8"]),
            lambda: f"b = {value}" if self.is_in_helper else rng.choice(own),
        )

    def compound(self, level, counters, is_in_loop):
        rng, pad, name = self.rng, "    " * level, next(self._names)

        def block(own=counters, loops=is_in_loop):
            return self.block(level + 1, 3, own, loops)

        def branch():
            lines = [f"{pad}if {self.test(counters)}:", *block()]
            if rng.random() < 0.2:
                lines += [f"{pad}elif {self.test(counters)}:", *block()]
            return lines + ([f"{pad}else:", *block()] if rng.random() < 0.5 else [])

        def leave():
            exits = ["break", "continue", "break"] * is_in_loop + [
                f"return {self.number(counters)}"
            ]
            test = self.test(counters)
            if self._may_raise and rng.random() < 0.15:
                test = f"{test} and {self.number(counters, 0)} > 1.2345"
                exits = ["raise KeyError('drawn')", "assert j > 9", "a = x[n + k]"]
            before = block() if rng.random() < 0.3 else []
            return [f"{pad}if {test}:", *before, f"{pad}    {rng.choice(exits)}"]

        def loop():
            bound = rng.choice([*counters, *INTEGERS])
            walks = ["3", "11", "n", f"{bound} % 5", f"{bound} % 3, 6", f"{bound} % 9, 0, -2"]
            head = self._one_of(
                lambda: [f"for {name} in range({rng.choice(walks)}):"],
                lambda: [f"for {name} in range({rng.choice(walks)}):"],
                lambda: [f"for {name}, b in enumerate({rng.choice(ARRAYS)}):"],
                lambda: [
                    f"{name} = 0",
                    f"while {name} < {rng.choice([4, 12])} and {self.test(counters)}:",
                    f"    {name} += 1",
                ],
                lambda: [
                    f"{name} = 0",
                    "while True:",
                    f"    if ({name} := {name} + 1) > 2 + {bound} % 9:",
                    "        break",
                ],
            )
            lines = [*(pad + line for line in head), *block((*counters, name), True)]
            return lines + ([f"{pad}else:", *block()] if rng.random() < 0.2 else [])

        return self._one_of(branch, branch, leave, loop, loop)
