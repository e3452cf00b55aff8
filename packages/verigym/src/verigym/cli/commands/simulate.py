"""`verigym simulate`."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from verigym.cli import options
from verigym.cli.loading import load_model
from verigym.cli.output import print_json, print_rows

if TYPE_CHECKING:
    from verigym_core import PolicyClass
    from verigym_core.environments.single import DynamicsEnv

_MEANS = ("mean_return", "mean_steps", "terminated")
_Actor = Callable[[Any, dict[str, Any]], Any]


class _Step(NamedTuple):
    """A state, with the action that led there and what it paid."""

    action: int | None
    reward: float
    state: Any
    labels: list[str]
    terminated: bool


def run(
    file: options.ModelFile,
    constants: options.Constants = None,
    objective: Annotated[
        str | None,
        typer.Option(
            "--property",
            "-p",
            help="Play the best policy for this property, which decides rewards and episode ends.",
        ),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="FILE", help='Play a stored policy instead, or "random".'),
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Several are summed up, not traced.")] = 1,
    steps: Annotated[int, typer.Option(min=1, help="The most steps in an episode.")] = 100,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the run repeatable.")] = None,
    instance: options.Instance = None,
    as_json: options.AsJson = False,
) -> None:
    """Play episodes of a model, at random unless a property or a policy is given."""
    import numpy as np

    from verigym_core.progress import progress_bar

    settings = {"objective": objective, "max_episode_steps": steps}
    env = _environment(file, options.constants_text(constants), instance, settings)
    env.np_random, rng = np.random.default_rng(seed).spawn(2)
    player = _player(env, objective, policy)

    def act(observation: Any, info: dict[str, Any]) -> Any:
        if player is not None:
            return player.get_action(observation, info)
        available = info["action_mask"].nonzero()[0].tolist() or [0]
        return available[int(rng.random() * len(available))]

    totals, visits = np.zeros(3), Counter[str]()
    with progress_bar("Simulating", "episodes", episodes) as advance:
        for _ in range(episodes):
            if player is not None:
                player.reset()
            trace = list(_episode(env, act))
            totals += (sum(step.reward for step in trace), len(trace) - 1, trace[-1].terminated)
            visits.update({label for step in trace for label in step.labels})
            advance(1)
    fields = {
        "episodes": episodes,
        **dict(zip(_MEANS, (totals / episodes).tolist(), strict=True)),
        "label_rates": {label: visits[label] / episodes for label in sorted(visits)},
    }
    _show(fields, trace if episodes == 1 else [], env.action_labels, as_json)


def _environment(
    file: Path, constants: str | None, instance: Path | None, settings: dict[str, Any]
) -> "DynamicsEnv":
    from verigym_core.formats.files import PRISM_SUFFIXES
    from verigym_envs import ExplicitEnv, GenerativeEnv

    if file.name.lower().endswith(PRISM_SUFFIXES) and instance is None:
        return GenerativeEnv.from_prism(file, constants, **settings)
    return ExplicitEnv.from_model(load_model(file, constants, None, instance), **settings)


def _player(env: Any, objective: str | None, policy: str | None) -> "PolicyClass | None":
    import verigym_core
    from verigym_core.bindings.binding import Binding
    from verigym_core.bindings.states import IndexMap
    from verigym_core.errors import ArgumentError

    if policy is None:
        return None if objective is None else verigym_core.check(env, objective).policy
    if policy == "random":
        return None
    stored: PolicyClass = verigym_core.load_policy(policy)
    if not isinstance(stored, verigym_core.TablePolicy):
        return stored
    states = stored.binding.states
    if states.kind == "cells":  # It was made for a simulator, and plays the learned model here.
        states = IndexMap(len(stored.actions))
    if states.kind == "index" and len(stored.actions) != getattr(env, "nr_states", None):
        raise ArgumentError(f"{policy} is a policy for another model")
    stored.binding = Binding(states)
    return stored


def _episode(env: "DynamicsEnv", act: _Actor) -> Iterator[_Step]:
    observation, info = env.reset()
    action, reward, terminated, truncated = None, 0.0, False, False
    while True:
        state, labels = env.reveal()
        yield _Step(action, reward, state, sorted(labels), terminated)
        if terminated or truncated:
            return
        action = act(observation, info)
        observation, reward, terminated, truncated, info = env.step(action)


def _show(
    fields: dict[str, Any], trace: list[_Step], names: tuple[str, ...], as_json: bool
) -> None:
    from verigym_core.models.model import describe_valuation

    if as_json:
        print_json(fields | ({"trace": [step._asdict() for step in trace]} if trace else {}))
        return
    rows = []
    for number, (action, reward, state, labels, _) in enumerate(trace):
        taken = "" if action is None else f"[{names[action]}] {reward:+g} -> "
        where = describe_valuation(state) if isinstance(state, dict) else f"state {state}"
        rows.append((str(number), taken + where + "".join(f' "{label}"' for label in labels)))
    if trace:
        ending = "terminated" if trace[-1].terminated else "truncated"
        print_rows([*rows, ("return", f"{fields['mean_return']:g} ({ending})")])
        return
    rates = fields["label_rates"].items()
    print_rows(
        [
            ("episodes", f"{fields['episodes']:,}"),
            ("mean return", f"{fields['mean_return']:.6g}"),
            ("mean steps", f"{fields['mean_steps']:.6g}"),
            ("terminated", f"{fields['terminated']:.2%}"),
            *(("reached", f'"{label}" in {rate:.2%}') for label, rate in rates),
        ]
    )
