"""Takes the derivatives of a differential equation's solution across the jumps of the equation."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.frontend.transforms.jacobians import jvp, stop_gradient
from tecgen.scipy.callbacks import Staged, run
from tecgen.scipy.integrate.sensitivity import Parameters
from tecgen.scipy.methods import Callback, jumps
from tecgen.scipy.outcomes import nan_where

_LEAST_JUMP = 1e-5  # over the whole run and beside the state, if it is to spoil a derivative


class Crossings:
    """The switches of ``f``, whose state has ``n`` numbers. It is false if there are none.

    ``earlier`` gives the sides of those that moved in a derivative which the state holds already.
    """

    def __init__(self, f: Staged, parameters: Parameters, earlier: Staged | None, n: int) -> None:
        self._f, self._parameters, self._earlier, self._n = f, parameters, earlier, n
        self._own = f.switches([False, True, *parameters.flags])

    def __bool__(self) -> bool:
        return bool(self._own or self._earlier)

    def sides(self, t: Any, z: Any) -> Any:
        """For a state ``z`` that its derivatives follow."""
        own = [self._own(t, z[: self._n])[0]] if self._own else []
        return np.concatenate([*own, *([self._earlier(t, z[: self._n])] if self._earlier else [])])

    def care(self, larger: Any, followed: Callable[..., Any], is_whole: bool) -> Callback:
        """What makes an attempt at a step of the ``larger`` problem mind them."""
        n, start, length = self._n, larger.span[0], abs(larger.span[1] - larger.span[0])

        def has_flipped(t: Any, z: Any, later: Any, new: Any) -> Any:
            return jumps.flips(self.sides(t, z), self.sides(later, new)).any()

        def crossed(t: Any, z: Any, slope: Any, h: Any, new: Any, new_slope: Any) -> Any:
            y, ends = z[:n], ((t, z[:n], slope[:n]), (t + h, new[:n], new_slope[:n]))
            is_large = abs(new_slope - slope)[:n] * length > larger.atol[:n] + _LEAST_JUMP * abs(y)
            kicks, is_unknown = self._kicks(*stop_gradient((*ends, h, length)))
            is_lost = is_unknown & is_large.any() & (t != start)
            if self._earlier:
                is_again = jumps.flips(*(self._earlier(*end[:2]) for end in ends)).any()
                is_lost = is_lost | (is_again & is_large[: larger.size].any())
            for cause, height in kicks:
                gaps = followed(functools.partial(self._gap, t, cause.number), z)
                advances = np.append(0.0 if is_whole else _once_only(gaps[0]), gaps[1:])
                new = new + np.where(cause.is_real, np.outer(advances, height).ravel(), 0)
            new = nan_where(is_lost, new)
            return new, larger.f(t + h, new)

        return lambda attempt: run(jumps.minding, attempt, has_flipped, crossed, larger.span)

    def _switches(self, t: Any, moving: Any) -> Any:
        assert self._own
        return self._parameters.put(self._own, moving[:-1])(t, moving[-1])

    def _gap(self, t: Any, number: Any, values: Any, y: Any) -> Any:
        return self._switches(t, [*values, y])[1][number]

    def _kicks(self, before: Any, after: Any, h: Any, length: Any) -> tuple[list[Any], Any]:
        """Each cause of a jump, with its height over the rate of its gap. And whether those do not
        explain it, or the solution is sent straight back."""
        if not self._own:
            return [], False
        (t, y, slope), moving = before, [*stop_gradient(self._parameters.values), before[1]]
        (sides, gaps), (_, rates) = jvp(self._own, (t, y), (1.0, slope))
        (new_sides, _), (_, new_rates) = jvp(self._own, after[:2], (1.0, after[2]))
        is_near, ways = run(jumps.closing, gaps, rates, h, length)
        is_cause = (has_flipped := jumps.flips(sides, new_sides)) & is_near
        found, has_more = run(jumps.causes, self._switches, t, moving, is_cause, ways)
        kicks = []
        for cause in found:
            *values, state = jumps.pushed(moving, cause.pushes)
            height = self._parameters.put(self._f, values)(t, state) - slope
            kicks.append((cause, stop_gradient(height / rates[cause.number])))
        slides = (is_cause & (rates * new_rates < 0)).any()
        return kicks, has_more | slides | (has_flipped.any() & ~is_cause.any())


def _once_only(x: Any) -> Any:
    """0, with the first derivative of ``x``. The kink of ``abs`` makes any second one NaN."""
    change = x - stop_gradient(x)
    return change + abs(change)
