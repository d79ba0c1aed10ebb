"""What must hold of any program. The tests run it after each pass of lowering."""

from tecgen.ir import graph, index as ix, scalar
from tecgen.ir.dtypes import BOOL, INT64
from tecgen.ir.graph import Input, Loop, Region, Scan
from tecgen.ir.scalar import Load, Pick
from tecgen.ir.updates import Update
from tecgen.transforms.moving import Moving


def verify(program, is_a_body=False):
    read = [*program.outputs, *(node for step in program.steps for node in graph.reads(step))]
    strays = {x for x in read if isinstance(x, Input) and x not in program.inputs}
    assert not strays, f"{strays} are read, but are no inputs"
    assert is_a_body or not any(isinstance(x, Moving) for x in program.symbols)
    for step in program.steps:
        for stage in graph.expressions(step):
            _verify_stage(stage)
        if isinstance(step, Loop | Region):
            verify(step.body, is_a_body=True)
        if isinstance(step, Loop):
            _verify_loop(step)
        if isinstance(step, Update):
            _verify_update(step)
    return program


def _form(node, without=None):
    return [n for axis, n in enumerate(node.shape) if axis != without], node.dtype


def _verify_stage(stage):
    assert stage.body.free <= set(stage.axes), "an index is bound by nothing"
    for part in stage.parts:
        if isinstance(part, Load) and 0 not in stage.shape:
            assert len(part.indices) == len(part.tensor.shape)
            assert not ix.variables(*part.tensor.shape)
            for index, extent in zip(part.indices, part.tensor.shape, strict=True):
                excess = index.extent - extent if isinstance(index, ix.Var) else 0
                assert part.guarded or excess == 0 or ix.least(excess) <= 0, (
                    "a read is off its axis"
                )
        if isinstance(part, Pick):
            assert len(part.axes) == len(part.indices)
            assert all(index.dtype == INT64 for index in part.indices)
        if isinstance(part, scalar.Reduce):
            assert len(set(part.axes)) == len(part.axes)


def _verify_loop(loop):
    inputs, outputs = loop.body.inputs, loop.body.outputs
    carried, scanned, shared = loop.split([*zip(inputs, loop.operands, strict=True)])
    for (old, first), new, last in zip(carried, outputs, loop.results, strict=False):
        assert _form(old) == _form(first) == _form(new) == _form(last), "a carry changes its form"
    for row, whole in scanned:
        assert _form(row) == _form(whole, 0) and whole.shape[0] == loop.count
    assert all(_form(inner) == _form(outer) for inner, outer in shared)
    stacks = zip(outputs[loop.carried :], loop.results[loop.carried :], loop.stacked, strict=True)
    for row, whole, axis in stacks:
        assert _form(row) == _form(whole, axis) and whole.shape[axis] == loop.count
    assert isinstance(loop, Scan) or (inputs[0].dtype == BOOL and not scanned and not loop.stacked)


def _verify_update(update):
    old, values, mask, *places = update.operands
    assert _form(old) == _form(update.results[0]) and values.dtype == old.dtype
    assert update.batch_shape(0) == update.batch_shape(1) and len(places) == update.cores[0]
    assert _form(mask) == (_form(values)[0], BOOL)
    assert all(_form(place) == (_form(values)[0], INT64) for place in places)
