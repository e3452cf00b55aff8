"""Array types, and operations on rows that lie end to end in one flat array (CSR form)."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

AnyArray: TypeAlias = NDArray[Any]
BoolArray: TypeAlias = NDArray[np.bool_]
FloatArray: TypeAlias = NDArray[np.float64]
IndexArray: TypeAlias = NDArray[np.signedinteger[Any]]

_Array = TypeVar("_Array", bound=AnyArray)


def index_type(largest: int) -> type[np.int32] | type[np.int64]:
    """32-bit indices where they fit."""
    return np.int32 if largest <= np.iinfo(np.int32).max else np.int64


def frozen(array: _Array) -> _Array:
    """Make `array` read-only, so that a model can take it over without a copy."""
    array.flags.writeable = False
    return array


def immutable(values: ArrayLike, dtype: DTypeLike | None = None) -> AnyArray:
    """A contiguous read-only array of `values`, shared only if they are read-only already."""
    shareable = isinstance(values, np.ndarray) and not values.flags.writeable
    return frozen(np.array(values, dtype=dtype, order="C", copy=None if shareable else True))


def starts_of(lengths: AnyArray) -> IndexArray:
    """Where rows of these lengths start, followed by the total length."""
    starts = np.zeros(len(lengths) + 1, index_type(int(lengths.sum())))
    np.cumsum(lengths, out=starts[1:])
    return starts


def rows_of(starts: IndexArray) -> IndexArray:
    """The row that each entry belongs to."""
    nr_rows = len(starts) - 1
    return np.repeat(np.arange(nr_rows, dtype=index_type(nr_rows)), np.diff(starts))


def row_containing(starts: IndexArray, entry: int) -> int:
    """The row that one entry belongs to."""
    return int(np.searchsorted(starts, entry, side="right")) - 1


def select_rows(starts: IndexArray, rows: IndexArray) -> tuple[IndexArray, IndexArray]:
    """The starts of `rows` once they are laid end to end, and the entries that fill them."""
    first = starts[rows]
    lengths = starts[1:][rows] - first
    new_starts = starts_of(lengths)
    entries = np.repeat(first - new_starts[:-1], lengths)
    entries += np.arange(len(entries), dtype=entries.dtype)
    return new_starts, entries


def renumbered(numbers: IndexArray, table: Sequence[int]) -> IndexArray:
    """A new array with the entry of `table` at each of `numbers`."""
    if list(table) == list(range(len(table))):
        return numbers.astype(np.int32)
    return np.array(table, np.int32)[numbers]


def as_intervals(values: FloatArray) -> FloatArray:
    """Plain numbers, shaped (n,), as intervals of no width; intervals stay as they are."""
    return values if values.ndim == 2 else np.column_stack([values, values])


def lower_ends(values: FloatArray) -> FloatArray:
    """The lower ends of intervals, shaped (n, 2); plain numbers, shaped (n,), are their own."""
    return values if values.ndim == 1 else values[:, 0]


def upper_ends(values: FloatArray) -> FloatArray:
    """The upper ends of intervals, shaped (n, 2); plain numbers, shaped (n,), are their own."""
    return values if values.ndim == 1 else values[:, 1]
