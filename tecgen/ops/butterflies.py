"""The code of a short Fourier transform: Stockham's passes, each with its butterfly written out."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tecgen.codegen.hints import Array, SerialProblem, Value
from tecgen.ir.index import Index, estimate

# A prime's butterfly takes work as its square.
MAX_PRIME = 23


@functools.cache
def radices(n: int, largest: int) -> tuple[int, ...]:
    """As few and as alike as can be. Only a prime is beyond the ``largest``."""
    divisors = [r for r in range(2, n) if n % r == 0]
    if n <= largest or not divisors:
        return (n,)
    splits = ((*radices(r, largest), *radices(n // r, largest)) for r in divisors if r * r <= n)
    return min(splits, key=lambda split: (len(split), sum(split)))


def _passes(n: int, registers: int) -> tuple[int, ...]:
    """Each butterfly stays in registers. The last has no twiddles, and so room for more points."""
    largest = max(registers // 4, 6)
    lasts = (r for r in range(largest + 1, min(n, registers // 2 + 1)) if n % r == 0)
    return min([radices(n, largest), *((*radices(n // r, largest), r) for r in lasts)], key=len)


def transform(problem: SerialProblem, is_inverse: bool) -> None:
    """Its second operand has the roots of unity. Swapping the parts makes it the inverse."""
    k, (given, roots), (out,) = problem.k, problem.operands, problem.results
    n, done = estimate(out.shape[0]), 1
    passes = _passes(n, getattr(k.target, "registers", 32))
    ahead = problem.lookahead.split(len(passes))
    spare = problem.spare() if len(passes) > 2 else out
    read: Callable[[Any], Any] = (lambda i: _swapped(given(i))) if is_inverse else given
    for number, radix in enumerate(passes):
        rest = n // (done * radix)
        # The last pass writes where it reads, so two buffers do, and stay in the cache.
        target: Array = spare if number % 2 and rest > 1 else out
        for p in k.loop(rest):
            for q in k.loop(done):
                ahead[number].ask(p * done + q, n // radix)
                found = _butterfly([read(q + done * (p + rest * j)) for j in range(radix)])
                for j, y in enumerate(found):
                    y = _times(y, roots(p * (j * done))) if j and rest > 1 else y
                    place: Index = q + done * (radix * p + j)
                    target[place] = _swapped(y) if is_inverse and rest == 1 else y
        read, done = target.read, done * radix


def _swapped(z: Value) -> Value:
    return z.imag.with_imag(z.real)


def _times(z: Value, w: Value) -> Value:
    real = (-z.imag).multiply_add(w.imag, z.real * w.real)
    return real.with_imag(z.real.multiply_add(w.imag, z.imag * w.real))


def _quarter_back(z: Value) -> Value:
    return z.imag.with_imag(-z.real)


def _turned(z: Value, part: int, whole: int) -> Value:
    """``z * exp(-2j * pi * part / whole)``."""
    quarters, rest = divmod(4 * part, whole)
    if rest:
        angle = math.pi / 2 * rest / whole
        z = _times(z, z.like(math.cos(angle)).with_imag(z.like(-math.sin(angle))))
    z = _quarter_back(z) if quarters & 1 else z
    return -z if quarters & 2 else z


def _butterfly(xs: Sequence[Value]) -> list[Value]:
    n = len(xs)
    if n <= 2:
        return [xs[0] + xs[1], xs[0] - xs[1]] if n == 2 else [*xs]
    radix = 4 if n % 4 == 0 and n > 4 else next(r for r in range(2, n + 1) if n % r == 0)
    if radix == n:
        return _of_a_prime(xs)
    parts = [_butterfly(xs[j::radix]) for j in range(radix)]
    rows = [
        _butterfly([_turned(part[i], i * j, n) for j, part in enumerate(parts)])
        for i in range(n // radix)
    ]
    return [row[j] for j in range(radix) for row in rows]


def _of_a_prime(xs: Sequence[Value]) -> list[Value]:
    """Opposite inputs share their cosines and sines, and so do opposite outputs."""
    n, half = len(xs), range(1, len(xs) // 2 + 1)
    sums, gaps = ([how(xs[j], xs[-j]) for j in half] for how in (operator.add, operator.sub))

    def weighted(terms: Sequence[Value], wave: Callable[[float], float], i: int) -> Value:
        weights = [wave(2 * math.pi * math.remainder(i * j, n) / n) for j in half]
        total = terms[0] * weights[0]
        for term, weight in zip(terms[1:], weights[1:], strict=True):
            pairs = zip(term.components(), total.components(), strict=True)
            real, imag = (x.multiply_add(x.like(weight), y) for x, y in pairs)
            total = real.with_imag(imag)
        return total

    found = [functools.reduce(operator.add, sums, xs[0]), *xs[1:]]
    for i in half:
        even, odd = xs[0] + weighted(sums, math.cos, i), _quarter_back(weighted(gaps, math.sin, i))
        found[i], found[-i] = even + odd, even - odd
    return found
