"""Random loops and branches that write into arrays, as source for tecgen and for plain Python.

The state is two vectors, a matrix and a number. A key decides every index, branch and length.
"""

import random
import re

STATE = "a, b, m, s"
# `i` and `j` are integers, and `v` is a number. The vectors have `n` elements.
WRITES = [
    "a[i % n] = v",
    "b[-1 - j % n] += v",
    "a[i % n], a[j % n] = a[j % n], a[i % n]",
    "a[i % n], b[j % n] = b[j % n] * v, a[i % n]",
    "m[i % 5, j % n] = v",
    "m[i % 5] = np.sin(m[j % 5] + a)",
    "m[:, j % n] *= np.cos(v)",
    "m[i % 5, 1:] = m[i % 5, :-1] / 2",
    "m[i % 5][j % n] = v",
    "m.reshape(-1)[(i + 7 * j) % (5 * n)] = v",
    "m.T[j % n, i % 5] += v",
    "a[2:][i % (n - 2)] = v",
    "a[::-2][i % 2] = v",
    "a[1] = v",
    "m[2, 1:3] = v",
    "a, b = b, a",
    "b = a.copy()",
    "old = a.copy(); a[i % n] = v; s = s + old[j % n] * a[j % n]",
    "old = a.copy(); a[i % n] = v; b = np.sin(old + a)",
    "old = b[0]; b[j % n] = v; b[i % n] += old",
    "a[(i + j * np.arange(4)) % n] = b[:4] * v",
    "a[(i + np.arange(40) ** 2) % n] = np.cos(np.arange(40) + v)",
    "np.add.at(b, (i * np.arange(3)) % n, a[:3] * v / 3)",
    "s = np.sin(s + v)",
    "a = a / 2 + v",
    "k = i % (n - 2); a[k : k + 3] = np.sin(a[k : k + 3] * b[:3])",
    "k = i % n; b[k:] = np.sin(b[k:] + a[k:] * v)",
    "k = j % n; a[1 : k + 1] = a[:k]",
    "k = i % 5; m[k + 1 :, j % n :] -= np.outer(np.sin(m[k + 1 :, 0]), a[j % n :]) / 8",
    "k = j % n; m[i % 5 :, 0] = np.sin(m[i % 5 :, :k] @ b[:k])",
]
NUMBERS = [
    "s",
    "a[j % n]",
    "b[i % n] * a[-1]",
    "m[j % 5, i % n] + s",
    "m[i % 5][j % n]",
    "a[::-1][i % n] * x[j % n]",
    "x[(i + np.arange(3)) % n].sum()",
    "a[i % n : j % n].sum() / n",
    "m[j % 5, : i % n] @ x[: i % n] / n",
    "np.linalg.norm(b[i % n :] + 3)",
]


def _block(rng: random.Random, depth: int) -> list[str]:
    return [line for _ in range(rng.randint(1, 3)) for line in _statement(rng, depth)]


def _function(rng, name, parameters, depth, first="", returned=STATE):
    lines = [first or "pass", f"{STATE} = state", *_block(rng, depth - 1), f"return {returned}"]
    return [f"def {name}({parameters}):", *(f"    {line}" for line in lines)]


def _statement(rng, depth):
    kind = rng.choice(["fixed", "data", "while", "cond"]) if depth and rng.random() < 0.6 else ""
    if not kind:
        return [f"v = np.sin({rng.choice(NUMBERS)})", rng.choice(WRITES)]
    if kind == "cond":
        sides = (_function(rng, name, "state", depth) for name in ("yes", "no"))
        call = f"{STATE} = lib.cond((i + j) % 2 == 0, yes, no, ({STATE}))"
        return [*(line for side in sides for line in side), call]
    if kind == "while":
        body = _function(rng, "body", "both", depth, "j, state = both", f"j + 1, ({STATE})")
        return [
            *body,
            f"_, ({STATE}) = lib.while_loop(lambda t: t[0] % 4 > 0, body, (i, ({STATE})))",
        ]
    stop = "3" if kind == "fixed" else "j % 3"
    body = _function(rng, "body", rng.choice("ij") + ", state", depth)
    return [*body, f"{STATE} = lib.fori_loop(0, {stop}, body, ({STATE}))"]


def drawn(rng: random.Random, longest: int) -> str:
    while (source := _drawn(rng)).count("\n") > longest:
        pass
    return source


def _drawn(rng):
    lines = [
        "n, i, j = len(x), key, 3 * key + 1",
        f"{STATE} = x * 1, np.cos(x), np.outer(np.arange(5) / 4, x), x[0]",
        *_block(rng, rng.choice([1, 2, 2, 3])),
        "return np.concatenate([a, b, m.ravel()]) + s",
    ]
    return "\n".join(["def function(lib, x, key):", *(f"    {line}" for line in lines)])


def drawn_nest(rng: random.Random) -> str:
    """A loop around a loop of unknown length. It writes only parts of its arrays, and has no slice
    with moving bounds, each of which would be one more loop."""
    while True:
        source = _drawn(rng)
        has_a_nest = re.search(r"(?m)^ {8,}.*(while_loop|j % 3)", source)
        rebinds = re.search(r"(?m)(^ *|; )(a|b|a, b|old) = ", source)
        has_slices = re.search(r"k = |: [ij] %|% n :", source)
        if has_a_nest and not rebinds and not has_slices and source.count("\n") <= 22:
            return source
