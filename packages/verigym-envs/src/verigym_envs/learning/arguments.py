"""Checks of the numbers that users pass, made before any sampling starts."""

import math
from numbers import Real
from typing import Any

from verigym_core.arguments import positive_integer
from verigym_core.errors import ArgumentError

Range = tuple[float, float]


def whole(name: str, value: Any, least: int = 1) -> int:
    """`value` as an integer of at least `least`; `1e6` counts as one."""
    is_whole = _is_finite(value) and value == int(value)
    return positive_integer(name, int(value) if is_whole else value, least)


def fraction(name: str, value: Any, *, or_one: bool = False) -> float:
    """`value` as a number above 0 and below 1."""
    if not (_is_finite(value) and (0 < value < 1 or (or_one and value == 1))):
        top = "at most" if or_one else "below"
        raise ArgumentError(f"{name} must be above 0 and {top} 1, got {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """`value` as a finite number above 0."""
    if not (_is_finite(value) and value > 0):
        raise ArgumentError(f"{name} must be a number above 0, got {value!r}")
    return float(value)


def number_range(name: str, value: Any) -> Range:
    """`value` as the least and the greatest of some finite numbers."""
    ends = list(value) if hasattr(value, "__iter__") else []
    if not (len(ends) == 2 and all(map(_is_finite, ends)) and ends[0] <= ends[1]):
        raise ArgumentError(f"{name} must be two finite numbers, the lower first, got {value!r}")
    return float(ends[0]), float(ends[1])


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
