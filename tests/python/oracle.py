"""Compares a compiled function with the same function undecorated."""

import copy

import numpy as np
from numpy.testing import assert_allclose

import tecgen as tg
from tecgen.frontend import trees


def _assert_same(found, expected):
    for own, theirs in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        if theirs is None or isinstance(theirs, str):
            assert own == theirs
            continue
        own, theirs = np.asarray(own), np.asarray(theirs)
        assert (own.shape, own.dtype) == (theirs.shape, theirs.dtype)
        tolerance = 1e-5 if own.dtype == np.float32 else 1e-8
        assert_allclose(own, theirs, rtol=tolerance, atol=tolerance / 10)


def same(function, *args):
    """In its results, and in what it writes."""
    own, theirs = copy.deepcopy(args), copy.deepcopy(args)
    _assert_same((tg.jit(function)(*own), own), (function(*theirs), theirs))


def same_for_each(function, *args):
    args = [*map(np.asarray, args)]
    own, theirs = copy.deepcopy(args), copy.deepcopy(args)
    rows = [trees.leaves(function(*item)) for item in zip(*theirs, strict=True)]
    columns = [None if x[0] is None else np.array(x) for x in zip(*rows, strict=True)]
    _assert_same((tg.vmap(function)(*own), own), (columns, theirs))


def loops_in(function, *args):
    """The numbers of compiled loops, and of all steps."""
    program = tg.lower(function, *args)._program
    loops = [x for x in program.all_steps if getattr(x, "name", "") in ("scan", "while")]
    return len(loops), len(program.all_steps)
