"""The order of entries within rows: choices within states, or branches within choices.

Most rows are short, and there it is quicker to compare all pairs in a row than to sort.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from verigym_core.arrays import BoolArray, FloatArray, IndexArray, rows_of

_LONGEST_SHORT_ROW = 32


class Branches(NamedTuple):
    """Branches among which each choice has each successor once, in rising order.

    Attributes:
        places: Where each of the given branches went; `None` if all stayed where they were.
        repeats: The given branches that were summed with others, if any were.
    """

    starts: IndexArray
    successors: IndexArray
    probabilities: FloatArray
    places: IndexArray | None = None
    repeats: IndexArray | None = None


def rises_in_rows(starts: IndexArray, values: IndexArray) -> bool:
    """Whether each entry is greater than the one before it in its row. No row is empty."""
    rising = np.empty(len(values), bool)
    np.greater(values[1:], values[:-1], out=rising[1:])
    rising[starts[:-1]] = True
    return bool(rising.all())


def earlier_namesakes(starts: IndexArray, numbers: IndexArray) -> IndexArray:
    """For each entry, how many before it in its row have the same number.

    Example:
        >>> earlier_namesakes(np.array([0, 3, 4]), np.array([7, 2, 7, 7])).tolist()
        [0, 0, 1, 0]
    """
    if (pairs := _pairs_in_rows(starts)) is not None:
        few = np.zeros(len(numbers), np.int8)
        for distance, share_a_row in pairs:
            few[distance:] += (share_a_row & (numbers[distance:] == numbers[:-distance])).view("i1")
        return few.astype(np.int32)
    order = _order_in_rows(starts, numbers)
    run_starts = np.arange(len(numbers))
    run_starts[1:][np.diff(numbers[order]) == 0] = 0
    run_starts[starts[:-1]] = starts[:-1]
    counts = np.empty(len(numbers), np.int32)
    counts[order] = np.arange(len(numbers)) - np.maximum.accumulate(run_starts)
    return counts


def sorted_branches(
    starts: IndexArray, successors: IndexArray, probabilities: FloatArray
) -> Branches:
    """Sort the successors of each choice, and sum the probabilities of those that repeat."""
    if rises_in_rows(starts, successors):
        return Branches(starts, successors, probabilities)
    places = _places_in_order(starts, successors)
    in_order = np.empty_like(successors)
    in_order[places] = successors
    is_repeat = np.append(False, in_order[1:] == in_order[:-1])
    is_repeat[starts[:-1]] = False
    repeats = None
    if len(later := np.flatnonzero(is_repeat)):
        in_order = in_order[~is_repeat]
        is_repeat[later - 1] = True
        repeats = np.flatnonzero(is_repeat.take(places))
        runs = np.diff(later, prepend=0, append=len(places))
        dropped = np.repeat(np.arange(len(runs), dtype=starts.dtype), runs)
        places -= dropped.take(places)
        starts = starts - np.append(dropped.take(starts[:-1]), dropped[-1:])
    sums: Any
    if probabilities.ndim == 1:
        sums = np.bincount(places, probabilities)
    else:
        sums = np.column_stack([np.bincount(places, ends) for ends in probabilities.T])
        if repeats is not None:  # Upper ends may add up to more than 1.
            low, high = sums[places[repeats]].T
            sums[places[repeats], 1] = np.maximum(low, np.minimum(high, 1))
    return Branches(starts, in_order, sums, places.astype(starts.dtype), repeats)


def _places_in_order(starts: IndexArray, values: IndexArray) -> IndexArray:
    """Where each entry goes when each row is sorted. Equal entries keep their order."""
    places = np.arange(len(values))
    if (pairs := _pairs_in_rows(starts)) is None:
        places[_order_in_rows(starts, values)] = places.copy()
        return places
    moves = np.zeros(len(values), np.int8)
    for distance, share_a_row in pairs:
        swaps = (share_a_row & (values[distance:] < values[:-distance])).view(np.int8)
        moves[distance:] -= swaps
        moves[:-distance] += swaps
    places += moves
    return places


def _pairs_in_rows(starts: IndexArray) -> Iterator[tuple[int, BoolArray]] | None:
    """For each distance, which entries from there on share a row with the one that far before."""
    longest = int(np.diff(starts).max())

    def pairs() -> Iterator[tuple[int, BoolArray]]:
        follows = np.ones(starts[-1], bool)
        follows[starts[:-1]] = False
        share_a_row = follows[1:]
        for distance in range(1, longest):
            yield distance, share_a_row
            share_a_row = share_a_row[1:] & follows[1:-distance]

    return pairs() if longest <= _LONGEST_SHORT_ROW else None


def _order_in_rows(starts: IndexArray, values: IndexArray) -> IndexArray:
    keys = rows_of(starts).astype(np.int64) * (int(values.max()) + 2) + values
    return np.argsort(keys, kind="stable")
