"""Python's functions that loop or branch, in plain Python. They are rewritten as a user's are."""

from collections.abc import Callable
from typing import Any

NOTHING: Any = object()
OfItem = Callable[[Any], Any]


def total(items: Any, element: OfItem, test: OfItem, start: Any) -> Any:
    for item in items:
        if test(item):
            start = start + element(item)
    return start


def corrected_total(items: Any, element: OfItem, test: OfItem) -> Any:
    found = lost = 0.0
    for item in items:
        if test(item):
            term = element(item)
            rounded = found + term
            lost += found - rounded + term if abs(found) >= abs(term) else term - rounded + found
            found = rounded
    return found + lost if abs(found) < float("inf") else found


def product(items: Any, element: OfItem, test: OfItem, start: Any) -> Any:
    for item in items:
        if test(item):
            start = start * element(item)
    return start


def best(items: Any, element: OfItem, test: OfItem, is_better: Any, default: Any) -> Any:
    found = None
    for item in items:
        if test(item):
            value = element(item)
            if found is None or is_better(value, found):
                found = value
    if found is None:
        if default is NOTHING:
            raise ValueError("min() or max() of nothing")
        return default
    return found


def has(items: Any, element: OfItem, test: OfItem, wanted: bool) -> Any:
    for item in items:  # noqa: SIM110
        if test(item) and bool(element(item)) == wanted:
            return True
    return False


def listed(make: Any, items: Any, element: OfItem, test: OfItem) -> Any:
    found = make()
    for item in items:
        if test(item):
            found.append(element(item))
    return found


def compared(a: Any, b: Any, holds: Callable[[Any, Any], Any]) -> Any:
    """Tuples and lists, by the first items that differ."""
    for x, y in zip(a, b, strict=False):
        if id(x) != id(y) and x != y:
            return bool(holds(x, y))
    return holds(len(a), len(b))


def in_order(items: list[Any], key: OfItem, reverse: bool) -> list[Any]:
    """A stable sort whose comparisons do not depend on the data."""
    for sweep in range(len(items)):
        for n in range(sweep % 2, len(items) - 1, 2):
            a, b = items[n], items[n + 1]
            if key(a) < key(b) if reverse else key(b) < key(a):
                items[n], items[n + 1] = b, a
    return items


def gcd(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return abs(a)


def power(base: Any, exponent: Any, modulus: Any) -> Any:
    if exponent < 0:
        raise ValueError("a compiled pow() with a modulus takes no negative exponent")
    found, base = 1 % modulus, base % modulus
    while exponent:
        found = found * base % modulus if exponent & 1 else found
        base, exponent = base * base % modulus, exponent >> 1
    return found


def isqrt(n: Any) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(abs(n) ** 0.5)
    return root - 1 if root > 0 and root > n // root else root


def factorial(n: Any) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    found = 1
    for k in range(2, n + 1):
        found *= k
    return found


def comb(n: Any, k: Any) -> Any:
    if n < 0 or k < 0:
        raise ValueError("comb() not defined for negative values")
    found = 1
    for j in range(min(k, n - k)):
        found = found * (n - j) // (j + 1)
    return found if k <= n else 0
