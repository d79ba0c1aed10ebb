"""``jit(f, schedule=)``: the function's named stages become regions."""

from collections.abc import Callable, Mapping
from typing import Any

from tecgen.errors import KindError, OptionError
from tecgen.frontend import trees
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.ir import origins

UserSchedules = Mapping[str, Callable[[Any], object]]
_KINDS = ("cpu", "cuda")


def by_target(schedule: Any) -> UserSchedules:
    given = schedule if isinstance(schedule, Mapping) else dict.fromkeys(_KINDS, schedule)
    with blame("jit"):
        for kind, function in given.items():
            if kind not in _KINDS:
                raise OptionError(f"the keys of schedule must be 'cpu' or 'cuda', not {kind!r}")
            if not callable(function):
                problem = f"a schedule must be a function of a tvm.s_tir.Schedule, not {function!r}"
                raise KindError(problem)
    return dict(given)


def scheduled(call: Callable[[], Any], schedules: UserSchedules) -> Any:
    """The result of a traced call."""
    from tecgen.transforms.regions import with_regions

    since, result = origins.next_serial(), call()
    outputs = [node_of(x) for x in trees.leaves(result) if isinstance(x, Tensor)]
    if not outputs:
        return result
    with blame("jit"):
        moved = iter(with_regions(outputs, since, schedules))
    return trees.mapped(lambda x: Tensor(next(moved)) if isinstance(x, Tensor) else x, result)
