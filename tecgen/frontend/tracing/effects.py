"""What a function changes beside its arrays. A kernel cannot repeat that."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from tecgen.errors import KindError
from tecgen.frontend import trees


@contextmanager
def fixed_containers(values: Mapping[str, Any]) -> Iterator[None]:
    """For the copies that a function gets of its caller's lists, dicts and dataclasses."""

    def leaves() -> list[tuple[str, Any]]:
        return [leaf for name, tree in values.items() for leaf in trees.named_leaves(tree, name)]

    before = leaves()
    yield
    for old, new in zip_longest(before, leaves(), fillvalue=("", None)):
        if old[0] != new[0] or old[1] is not new[1]:
            name = max(old[0], new[0], key=len).replace("=", "")
            raise KindError(
                f"the function sets or removes {name}, which cannot reach its caller",
                "Write into the array, as in x[...] = y, or change a copy and return that.",
            )
