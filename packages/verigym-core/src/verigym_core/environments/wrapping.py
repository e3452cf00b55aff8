"""What a wrapper may change of the environment inside it, as far as can be told from outside."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import gymnasium
from gymnasium.vector import VectorWrapper

Change: TypeAlias = Literal["actions", "observations", "rewards"]

KEEPS_DYNAMICS_HINT = "if its step() and reset() only watch, give it keeps_dynamics = True"

_EVERYTHING: tuple[Change, ...] = get_args(Change)
# What the `step` and `reset` of other libraries' classes change. They go by name, since not every
# version has them all. A limit on the steps is no part of a model.
_KNOWN_PACKAGES = ("gymnasium.", "stable_baselines3.")
_KNOWN: dict[str, tuple[Change, ...]] = {
    **dict.fromkeys(("Env", "VectorEnv", "Wrapper", "VectorWrapper"), ()),
    **dict.fromkeys(("TimeLimit", "Autoreset", "OrderEnforcing", "PassiveEnvChecker"), ()),
    **dict.fromkeys(("RecordEpisodeStatistics", "Monitor", "DictInfoToList"), ()),
    **dict.fromkeys(("RenderCollection", "RecordVideo", "HumanRendering", "ArrayConversion"), ()),
    **dict.fromkeys(("ActionWrapper", "VectorActionWrapper", "StickyAction"), ("actions",)),
    **dict.fromkeys(("RewardWrapper", "VectorRewardWrapper", "NormalizeReward"), ("rewards",)),
    **dict.fromkeys(
        (
            "ObservationWrapper",
            "VectorObservationWrapper",
            "VectorizeTransformObservation",
            "DelayObservation",
            "FrameStackObservation",
            "NormalizeObservation",
            "TimeAwareObservation",
        ),
        ("observations",),
    ),
}


def wrappers_of(env: Any) -> Iterator[Any]:
    """The wrappers round a single or vector environment, from the outside in."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env


def changes_of(env: object, beyond: type = object) -> frozenset[Change]:
    """What the `step` and `reset` of one wrapper may change, or those of a subclass of `beyond`.

    One that is not known may change anything, unless its class or the object itself states
    `keeps_dynamics = True`.

    Example:
        >>> lake = gymnasium.make("FrozenLake-v1")
        >>> changes_of(lake), changes_of(gymnasium.wrappers.ClipReward(lake, 0, 1))
        (frozenset(), frozenset({'rewards'}))
    """
    if vars(env).get("keeps_dynamics"):
        return frozenset()
    changes = set(_EVERYTHING if _steps_itself(env) else ())
    for kind in type(env).__mro__:
        if kind not in beyond.__mro__ and _steps_itself(kind):
            is_known = kind.__module__.startswith(_KNOWN_PACKAGES) and kind.__name__ in _KNOWN
            changes.update(_KNOWN[kind.__name__] if is_known else _EVERYTHING)
    return frozenset(changes)


def _steps_itself(owner: object) -> bool:
    members = vars(owner)
    return ("step" in members or "reset" in members) and not members.get("keeps_dynamics")
