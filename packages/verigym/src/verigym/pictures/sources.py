"""What a picture takes from its argument, which may be all that `synthesize` returned."""

from __future__ import annotations

from typing import TYPE_CHECKING

from verigym.pictures.canvas import require
from verigym_core.solving.result import Result

if TYPE_CHECKING:
    from verigym_envs import LearnedEnv, Synthesis


def result_in(source: Result | Synthesis) -> Result:
    """The result itself, or that of the policy that was found."""
    if isinstance(source, Result):
        return source
    from verigym_envs import Synthesis

    return require(source, Synthesis, "the result of check() or synthesize()").result


def learned_in(source: LearnedEnv | Synthesis) -> LearnedEnv:
    """The learned model itself, or the one that a policy was found in."""
    from verigym_envs import LearnedEnv, Synthesis

    if isinstance(source, LearnedEnv):
        return source
    return require(source, Synthesis, "a model from learn() or synthesize()").learned
