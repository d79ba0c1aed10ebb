"""A call whose trace and plan are known: how it runs now, and how it runs when it is repeated."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tecgen.compiler.plan import Plan
from tecgen.errors import KindError
from tecgen.frontend.calls import bridges, writes
from tecgen.frontend.calls.traces import Shortcut, Specialization
from tecgen.frontend.tensors.blame import blame
from tecgen.runtime import arrays, devices
from tecgen.runtime.arrays import HostArray, Library


class Resolved(NamedTuple):
    given: list[Any]  # the caller's arrays, and then the hidden ones
    library: Library  # of the results
    traced: Specialization
    plan: Plan
    inputs: list[HostArray]  # what the plan reads

    def run(self) -> Any:
        given, library, (flat, guards, *_), plan, inputs = self
        trace, targets = flat.trace, {}
        if trace.written:
            with blame(flat.name):
                writes.require_apart(trace, given, guards.arrays)
                targets = writes.destinations(trace, given, library)
        self._do_pythons_part()
        if library.is_torch and (torch := bridges.of("torch")).is_recording(given):
            kept = writes.kept_for_backward(trace, given)
            outputs = torch.recorded(flat, lambda: plan.run(inputs, library), kept)
            return writes.assigned(trace, given, outputs)
        outputs = plan.run(inputs, library, targets)
        for number in trace.written:
            arrays.note_write(given[number])
        return writes.results(trace, given, outputs)

    def run_into(self, out: Any) -> Any:
        if self.library.is_torch and bridges.of("torch").is_recording([*self.given, out]):
            raise KindError("out= cannot be used with tensors that require a gradient")
        self._do_pythons_part()
        self.plan.run_into(self.inputs, devices.writable(out, "out", self.library), self.library)
        arrays.note_write(out)
        return out

    def _do_pythons_part(self) -> None:
        trace = self.traced.flat.trace
        if trace.printed:
            self.plan.print(self.inputs, self.library)
        if trace.draws.last_state:
            np.random.set_state(trace.draws.last_state)

    def shortcut(self, plain: list[Any], kwargs: Mapping[str, Any]) -> Shortcut | None:
        """What runs a call like this on ``plain``, the arrays that the public function found."""
        (flat, guards, _, places, _), plan = self.traced, self.plan
        held = [(read, read()) for read in places]
        if not plan.has_shortcut or self.traced.draws or not self._are_the_first(plain, kwargs):
            return None
        # The arguments after those are hidden ones, which the key and the guards fix.
        hidden = self.inputs[len(plain) :]
        shares = flat.trace.written or flat.trace.views
        if self.library is not arrays.NUMPY:
            others = [*plain, *(value for _, value in held)]
            if shares or any(isinstance(x, np.ndarray) for x in others):
                return None
        if shares:
            run = writes.shortcut(plan, flat.trace, hidden, [*guards.arrays, *hidden])
        elif self.library.is_torch:
            run = bridges.of("torch").shortcut(plan, flat, hidden)
        else:
            run = plan.shortcut(hidden, plan.structure)
        return [*guards.entries, *held], run

    def _are_the_first(self, plain: list[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the plan reads these arrays first, as they are, and in this order."""
        # One array passed twice would hide that keywords came in another order.
        has_twins = len({*map(id, plain)}) < len(plain)
        if len(plain) > len(self.given) or (
            has_twins and any(map(arrays.is_array, kwargs.values()))
        ):
            return False
        read = self.given if self.library.is_torch or self.library.device else self.inputs
        triples = zip(plain, read, self.given, strict=False)
        return all(x is y or (isinstance(z, np.generic) and not kwargs) for x, y, z in triples)
