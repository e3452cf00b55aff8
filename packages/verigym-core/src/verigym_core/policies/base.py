"""The interface of a policy, and policies made from functions and trained agents."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from verigym_core.arrays import BoolArray, FloatArray
from verigym_core.batches import batch_size, item_of, stack
from verigym_core.errors import ArgumentError

Info: TypeAlias = Mapping[str, Any]


class PolicyClass(ABC):
    """Chooses actions from observations.

    A subclass defines `get_action`, and `get_actions` too where a batch can be done faster. One
    that remembers anything within an episode sets `has_memory` and defines `reset`.
    """

    has_memory = False

    @abstractmethod
    def get_action(self, obs: Any, info: Info | None = None) -> Any:
        """The action for one observation."""

    def get_actions(self, observations: Any, infos: Info | None = None) -> Any:
        """The actions for a batch of observations, both in the form that vector envs use."""
        size = batch_size(observations)
        return stack(
            [
                self.get_action(item_of(observations, i), infos and item_of(infos, i))
                for i in range(size)
            ]
        )

    def action_probabilities(
        self, observations: Any, infos: Info | None = None
    ) -> FloatArray | None:
        """For a randomised policy, a row of probabilities by action number for each observation."""
        return None

    def reset(self, mask: BoolArray | None = None) -> None:  # noqa: B027
        """Forget the episode: in all copies of a batch, or in those of `mask`."""

    def __call__(self, obs: Any, info: Info | None = None) -> Any:
        """The action for one observation, so that a policy serves wherever a function does."""
        return self.get_action(obs, info)


class FunctionPolicy(PolicyClass):
    """A function of one observation or, if `batched`, of a batch of them.

    Example:
        >>> FunctionPolicy(lambda states: states % 2, batched=True).get_actions(np.arange(4))
        array([0, 1, 0, 1])
    """

    def __init__(self, function: Callable[[Any], Any], *, batched: bool = False) -> None:
        self.function = function
        self.batched = batched

    def get_action(self, obs: Any, info: Info | None = None) -> Any:
        return item_of(self.function(stack([obs])), 0) if self.batched else self.function(obs)

    def get_actions(self, observations: Any, infos: Info | None = None) -> Any:
        return self.function(observations) if self.batched else super().get_actions(observations)


@runtime_checkable
class Agent(Protocol):
    """A trained agent with the `predict` of Stable-Baselines3."""

    predict: Callable[..., tuple[Any, Any]]


class AgentPolicy(PolicyClass):
    """The deterministic choices of an agent, which gets action masks if it takes them."""

    def __init__(self, agent: Agent) -> None:
        from inspect import signature

        self.agent = agent
        self._accepted = set(signature(agent.predict).parameters)

    def get_action(self, obs: Any, info: Info | None = None) -> Any:
        action = self.get_actions(obs, info)  # `predict` tells one observation from a batch.
        return action[()] if isinstance(action, np.ndarray) else action

    def get_actions(self, observations: Any, infos: Info | None = None) -> Any:
        options: dict[str, Any] = {"deterministic": True}
        if infos and "action_mask" in infos:
            # An env that is never built has a larger action space than its model needs.
            masks = np.asarray(infos["action_mask"], bool)
            size = getattr(getattr(self.agent, "action_space", None), "n", 0)
            spare = np.zeros((*masks.shape[:-1], max(size - masks.shape[-1], 0)), bool)
            options["action_masks"] = np.concatenate([masks, spare], axis=-1)
        accepted = {name: value for name, value in options.items() if name in self._accepted}
        return self.agent.predict(observations, **accepted)[0]


PolicyLike: TypeAlias = PolicyClass | Agent | Callable[[Any], Any]


def as_policy(policy: PolicyLike) -> PolicyClass:
    """Accept a `PolicyClass`, an agent or its `predict`, or a function of one observation."""
    if isinstance(policy, PolicyClass):
        return policy
    owner = getattr(policy, "__self__", None)
    if isinstance(owner, Agent) and policy == owner.predict:
        return AgentPolicy(owner)
    if isinstance(owner, PolicyClass) and policy == owner.get_action:
        return owner
    if isinstance(policy, Agent):
        return AgentPolicy(policy)
    if callable(policy):
        return FunctionPolicy(policy)
    raise ArgumentError(
        "a policy must be a PolicyClass, an agent with predict() or a function of one "
        f"observation, got {type(policy).__name__}"
    )
