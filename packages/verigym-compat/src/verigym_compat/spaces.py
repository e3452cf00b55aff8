"""Spaces and their elements, from gym to Gymnasium and back."""

from collections import OrderedDict
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from verigym_compat.installation import gym, require_gym, shimmy
from verigym_core.errors import ArgumentError, UnsupportedError

_KINDS = (
    *("Box", "Discrete", "MultiBinary", "MultiDiscrete", "Text"),
    *("Dict", "Graph", "Sequence", "Tuple"),
)


def convert_space(space: Any) -> Space[Any]:
    """The Gymnasium space with the elements of a gym space. A Gymnasium space stays as it is.

    Example:
        >>> import gym
        >>> convert_space(gym.spaces.MultiDiscrete([2, 3], dtype="int8")).dtype
        dtype('int8')
    """
    if isinstance(space, Space):
        return space
    require_gym()
    kind = _kind(space, gym.spaces, "Gymnasium")
    converted: Space[Any] = (
        shimmy._convert_space(space)
        if kind in ("Discrete", "MultiBinary")
        else _rebuilt(space, kind, spaces, convert_space)
    )
    return converted


def to_gym_space(space: Any) -> Any:
    """The gym space with the elements of a Gymnasium space. A gym space stays as it is.

    gym's `MultiDiscrete` always counts from 0, so one with another start becomes an integer `Box`.

    Example:
        >>> to_gym_space(spaces.MultiDiscrete([4, 4], start=[-2, -2]))
        Box(-2, 1, (2,), int64)
    """
    require_gym()
    if isinstance(space, gym.Space):
        return space
    target = f"gym {gym.__version__}"
    kind = _kind(space, spaces, target)
    if not hasattr(gym.spaces, kind) or getattr(space, "stack", False):
        raise UnsupportedError(f"{target} has no counterpart of the space {space}")
    if kind == "Discrete":
        start = {"start": int(space.start)} if space.start else {}  # gym 0.21 takes none.
        return gym.spaces.Discrete(int(space.n), **start)
    if kind == "MultiBinary":
        return gym.spaces.MultiBinary(space.n)
    if kind == "MultiDiscrete" and space.start.any():
        return gym.spaces.Box(space.start, space.start + (space.nvec - 1), dtype=space.dtype)
    return _rebuilt(space, kind, gym.spaces, to_gym_space)


def holds_graphs(space: Space[Any]) -> bool:
    """Whether elements need `convert_element`: graphs alone have a class in each library."""
    match space:
        case spaces.Dict():
            return any(map(holds_graphs, space.values()))
        case spaces.Tuple():
            return any(map(holds_graphs, space.spaces))
        case spaces.Sequence():
            return holds_graphs(space.feature_space)
    return isinstance(space, spaces.Graph)


def convert_element(element: Any, space: Space[Any], library: Any) -> Any:
    """An element of `space` with its graphs in the class of `library`, a module of spaces."""
    match space:
        case spaces.Graph():
            return library.GraphInstance(*element)
        case spaces.Dict():
            return {key: convert_element(element[key], space[key], library) for key in space}
        case spaces.Tuple():
            pairs = zip(element, space.spaces, strict=True)
            return tuple(convert_element(item, part, library) for item, part in pairs)
        case spaces.Sequence():
            return tuple(convert_element(item, space.feature_space, library) for item in element)
    return element


def _kind(space: Any, library: Any, target: str) -> str:
    for kind in _KINDS:
        if isinstance(space, getattr(library, kind, ())):
            return kind
    if not isinstance(space, library.Space):
        raise ArgumentError(f"expected a space of gym or Gymnasium, got {space!r}")
    raise UnsupportedError(
        f"{target} has no counterpart of the space {type(space).__name__}; "
        f"the spaces that convert are {', '.join(_KINDS)}"
    )


def _rebuilt(space: Any, kind: str, library: Any, convert: Any) -> Any:
    """The spaces that both libraries construct alike. `convert` is applied to their parts."""
    match kind:
        case "Box":
            box = library.Box(space.low, space.high, space.shape, space.dtype)
            # An integer box holds an infinite end as a large number, and remembers it only here.
            box.bounded_below = np.array(space.bounded_below)
            box.bounded_above = np.array(space.bounded_above)
            return box
        case "MultiDiscrete":
            return library.MultiDiscrete(space.nvec, dtype=space.dtype)
        case "Text":
            characters = "".join(space.character_list)
            return library.Text(space.max_length, min_length=space.min_length, charset=characters)
        case "Dict":  # Both libraries sort the keys of a plain dict.
            return library.Dict(OrderedDict((key, convert(space[key])) for key in space.spaces))
        case "Tuple":
            return library.Tuple([convert(part) for part in space.spaces])
        case "Sequence":
            return library.Sequence(convert(space.feature_space))
    edges = None if space.edge_space is None else convert(space.edge_space)
    return library.Graph(convert(space.node_space), edges)
