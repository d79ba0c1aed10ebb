"""The parts into which loops cut their axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecgen.ir import index as ix
from tecgen.ir.index import Index, Var

# Trailing axes with up to this many elements in all form a record, such as a 3-vector.
MAX_RECORD = 4
_TERMS_IN_PIECE = 1 << 16


class Span(NamedTuple):
    """The part ``start:stop`` of an axis of length ``total``.

    Loops rely on ``start``, and ``stop`` unless it is the end, being multiples of their step.
    """

    start: Index
    stop: Index
    total: Index

    @staticmethod
    def whole(extent: Index) -> Span:
        return Span(0, extent, extent)


def split_record(axes: Sequence[Var]) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
    """``axes`` as those to loop over, of which one at least remains, and a trailing record."""
    cut = len(axes)
    while cut > 1:
        size = ix.product([axis.extent for axis in axes[cut - 1 :]])
        if not isinstance(size, int) or size > MAX_RECORD:
            break
        cut -= 1
    return tuple(axes[:cut]), tuple(axes[cut:])


def piece_length(inner: Sequence[Var]) -> int:
    """Steps along the first reduced axis that make a piece, when each step covers ``inner``."""
    covered = ix.product([axis.extent for axis in inner])
    steps = _TERMS_IN_PIECE // covered if isinstance(covered, int) else 1
    # A power of two, so that it is a multiple of any vector loop's step.
    return 1 << max(steps.bit_length() - 1, 0)
