"""Sets of cells as conditions on a figure's position, in a few rectangles."""

from collections.abc import Iterable
from functools import cache
from typing import TypeAlias

import numpy as np

from verigym_core.arrays import BoolArray, IndexArray
from verigym_core.compiled import lean_kernel, lean_part
from verigym_grid.prism.text import all_of, any_of
from verigym_grid.rules.world import Names

Rectangle: TypeAlias = tuple[int, int, int, int]
"""Its left, right, top and bottom edge, all included."""


def rectangles(cells: BoolArray, spare: BoolArray) -> list[Rectangle]:
    """Rectangles that cover `cells`, and may cover `spare` cells, which are never asked about."""
    allowed, missing = np.ascontiguousarray(cells | spare), np.ascontiguousarray(cells & ~spare)
    found = np.empty((4, np.count_nonzero(missing)), np.int32)
    count = _cover(allowed, missing, found)
    return list(zip(*found[:, :count].tolist(), strict=True))


@lean_kernel
def _cover(allowed: BoolArray, missing: BoolArray, found: IndexArray) -> int:
    """From each missing cell, grow first to the right or first downwards, whichever covers more."""
    count = 0
    for top in range(missing.shape[0]):
        for left in range(missing.shape[1]):
            if missing[top, left]:
                gain, right, bottom = _grown(allowed, missing, left, top)
                other_gain, other_bottom, other_right = _grown(allowed.T, missing.T, top, left)
                if other_gain > gain:
                    right, bottom = other_right, other_bottom
                for y in range(top, bottom + 1):
                    for x in range(left, right + 1):
                        missing[y, x] = False
                found[0, count], found[1, count] = left, right
                found[2, count], found[3, count] = top, bottom
                count += 1
    return count


@lean_part
def _grown(allowed: BoolArray, missing: BoolArray, left: int, top: int) -> tuple[int, int, int]:
    """Grow along a row, then down; return how many missing cells that covers, and how far."""
    end = left
    while end < allowed.shape[1] and allowed[top, end]:
        end += 1
    gain, right, bottom = 0, left, top
    for y in range(top, allowed.shape[0]):
        for x in range(left, end):
            if not allowed[y, x]:
                return gain, right, bottom
        for x in range(left, end):
            if missing[y, x]:
                gain, right, bottom = gain + 1, right if right > x else x, y
    return gain, right, bottom


def within(boxes: Iterable[Rectangle], names: Names) -> str:
    """The condition that a figure stands in one of `boxes`."""
    across = cache(lambda low, high: all_of(between(names.x, low, high)))
    down = cache(lambda low, high: all_of(between(names.y, low, high)))
    return any_of(
        f"{across(left, right)} & {down(top, bottom)}" for left, right, top, bottom in boxes
    )


def region(cells: BoolArray, spare: BoolArray, names: Names) -> str:
    """The condition that a figure which is on no `spare` cell stands on one of `cells`."""
    return within(rectangles(cells, spare), names)


def between(variable: str, low: int, high: int) -> list[str]:
    """The comparisons that hold a variable in a range."""
    return [f"{variable}={low}"] if low == high else [f"{variable}>={low}", f"{variable}<={high}"]
