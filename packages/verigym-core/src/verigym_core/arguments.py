"""Checks of the plain arguments that many calls share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from verigym_core.errors import ArgumentError


def positive_integer(name: str, value: Any, least: int = 1) -> int:
    """`value` as an `int` of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{name} must be an integer of at least {least}, got {value!r}")
    return int(value)


def valid_seed(seed: Any) -> int | None:
    """`seed` in the form that Gymnasium takes."""
    return None if seed is None else positive_integer("seed", seed, least=0)


def one_of(name: str, value: Any, allowed: Collection[Any]) -> None:
    """Refuse a `value` that is not listed."""
    if value not in tuple(allowed):
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}")
