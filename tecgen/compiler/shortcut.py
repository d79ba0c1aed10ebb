"""A repeated call of a kernel, written out for its numbers of arrays.

This is the whole cost of a call on small arrays, and loops over them would add a fifth to it.
"""

import functools
from typing import Any

import numpy as np

from tecgen.ir.dtypes import INT32

_SOURCE = """
def bind(run, table, size, fixed, forms, structure, error, explain):
    [{fixed}], [{forms}], at_table = map(id, fixed), forms, id(table)

    def call(inputs, _alive=fixed):
        [{inputs}], scratch = inputs, empty(size, BYTE) if size else table
        {allocate}
        try:
            run(at_table, id(scratch), {addresses})
        except BaseException as interruption:
            explain(interruption)
            raise
        {check}
        return {result}

    return call
"""


@functools.cache
def binder(
    inputs: int, fixed: int, are_scalars: tuple[bool, ...], is_bare: bool, is_checked: bool
) -> Any:
    """``are_scalars`` is about each result. One that ``is_bare`` is in no structure."""
    given, held = [f"x{n}" for n in range(inputs)], [f"at{n}" for n in range(fixed)]
    outs = [f"out{n}" for n in range(len(are_scalars))]
    made = {out: f"empty(shape_{out}, dtype_{out})" for out in outs}
    made |= {"fault": "empty((), INT32)"} if is_checked else {}
    results = [out + "[()]" * is_scalar for out, is_scalar in zip(outs, are_scalars, strict=True)]
    source = _SOURCE.format(
        fixed=", ".join(held),
        forms=", ".join(f"(shape_{out}, dtype_{out})" for out in outs),
        inputs=", ".join(given),
        allocate="; ".join(f"{name} = {value}" for name, value in made.items()),
        addresses=", ".join([*(f"id({x})" for x in given), *held, *(f"id({x})" for x in made)]),
        check="if fault: raise error(int(fault), inputs)" * is_checked,
        result=results[0] if is_bare else f"structure(iter([{', '.join(results)}]))",
    )
    names: dict[str, Any] = {"empty": np.empty, "BYTE": np.dtype("u1"), "INT32": INT32}
    exec(source, names)
    return names["bind"]
