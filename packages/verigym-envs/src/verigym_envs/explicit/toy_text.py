"""The exact model of an environment that lists its transitions in a table `P`.

`P[state][action]` is a list of `(probability, successor, reward, terminated)`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from verigym_core.arguments import positive_integer
from verigym_core.arrays import BoolArray, FloatArray, IndexArray
from verigym_core.environments.base import time_limit_of
from verigym_core.environments.frequencies import implausible
from verigym_core.errors import ModelError, UnsupportedError
from verigym_core.models.model import Model
from verigym_core.models.validation import whole_numbers
from verigym_envs.generative.copying import independent_copies
from verigym_envs.generative.wrapped import made_from_id

_RESETS_FOR_A_START = 200


class ToyText(NamedTuple):
    """A model, the time limit of its environment, and its dummy terminal state if it needs one."""

    model: Model
    time_limit: int | None
    dummy_terminal_state: int | None


class _Listed(NamedTuple):
    states: IndexArray
    actions: IndexArray
    successors: IndexArray
    probabilities: FloatArray
    rewards: FloatArray
    terminated: BoolArray


def read_toy_text(
    given: gymnasium.Env[Any, Any] | str, labels: Mapping[str, ArrayLike] | None, samples: int
) -> ToyText:
    """Read the table, and refuse it if `samples` steps of a copy of the env contradict it."""
    env = made_from_id(given)
    samples = positive_integer("samples", samples, least=0)
    nr_states, nr_actions = _sizes(env)
    listed = _listed(env, nr_states, nr_actions)
    copy = independent_copies(env)()
    copy.unwrapped.render_mode = None
    initial = _initial(copy, nr_states)
    _compare_with_samples(copy, listed, initial, samples)
    copy.close()

    # An episode ends on a transition, but in a model it ends in a state. A state that episodes
    # only ever end in becomes absorbing; other endings lead to one more state.
    live = _live_states(listed, initial > 0)
    to_dummy = listed.terminated & live[listed.successors]
    dummy = nr_states if (to_dummy & live[listed.states]).any() else None
    ends = np.zeros(nr_states + (dummy is not None), bool)
    ends[listed.successors[listed.terminated & ~to_dummy]] = True
    ends[nr_states:] = True
    successors = (
        listed.successors if dummy is None else np.where(to_dummy, dummy, listed.successors)
    )
    kept = ~ends[listed.states]
    rewards = np.zeros((len(ends), nr_actions))
    np.add.at(rewards, (listed.states, listed.actions), listed.probabilities * listed.rewards)
    extra = len(ends) - nr_states
    model = Model.from_transitions(
        listed.states[kept],
        listed.actions[kept],
        successors[kept],
        listed.probabilities[kept],
        nr_states=len(ends),
        nr_actions=nr_actions,
        initial=np.pad(initial, (0, extra)),
        labels={"terminated": ends, **{n: _padded(v, extra) for n, v in (labels or {}).items()}},
        rewards=rewards,
        # The dummy state stands for several observations, which `obs` could not tell.
        valuations={"obs": np.arange(nr_states)} if dummy is None else {},
    )
    if dummy is not None:
        endings = np.unique(listed.successors[to_dummy & live[listed.states]])
        model = _with_labelled_dummy(model, labels or {}, endings)
    return ToyText(model, time_limit_of(env), dummy)


def _with_labelled_dummy(model: Model, names: Iterable[str], endings: IndexArray) -> Model:
    """The last state stands for ending in any of `endings`, so it gets the labels they share."""
    labels = dict(model.labels)
    for name in names:
        holds = labels[name][endings]
        if holds.any() and not holds.all():
            raise UnsupportedError(
                f"episodes can both end and go on in states {endings[holds][0]} and "
                f'{endings[~holds][0]}. Their endings share one state, but "{name}" holds in the '
                "first only; use learn(), whose labels tell such endings apart"
            )
        labels[name] = np.append(labels[name][:-1], labels[name][-1] or holds.all())
    return model.replace(labels=labels)


def _padded(label: Any, extra: int) -> Any:
    return np.pad(label, (0, extra)) if np.asarray(label).dtype == np.bool_ else label


def _sizes(env: gymnasium.Env[Any, Any]) -> tuple[int, int]:
    if not hasattr(env.unwrapped, "P"):
        raise UnsupportedError(f"{env.unwrapped} has no table P; learn() samples such a simulator")
    sizes = []
    for space in (env.observation_space, env.action_space):
        if not isinstance(space, spaces.Discrete) or space.start != 0:
            raise UnsupportedError(f"a table P needs Discrete spaces that start at 0, got {space}")
        sizes.append(int(space.n))
    return sizes[0], sizes[1]


def _listed(env: Any, nr_states: int, nr_actions: int) -> _Listed:
    try:
        rows = [
            (state, action, successor, float(chance), float(reward), bool(terminated))
            for state, choices in _items(env.unwrapped.P)
            for action, outcomes in _items(choices)
            for chance, successor, reward, terminated in outcomes
            if chance != 0
        ]
        states, actions, successors, *others = map(np.array, zip(*rows, strict=True))
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"P[state][action] must list (probability, successor, reward, terminated): {error}"
        ) from error
    return _Listed(
        whole_numbers("states of P", states, 0, nr_states - 1),
        whole_numbers("actions of P", actions, 0, nr_actions - 1),
        whole_numbers("successors in P", successors, 0, nr_states - 1),
        *others,
    )


def _items(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _initial(env: Any, nr_states: int) -> FloatArray:
    if (listed := getattr(env.unwrapped, "initial_state_distrib", None)) is not None:
        return np.asarray(listed, np.float64)
    seen = {int(env.reset(seed=seed)[0]) for seed in range(_RESETS_FOR_A_START)}
    if len(seen) > 1:
        raise UnsupportedError(
            f"{env.unwrapped} starts in several states and does not say how often; give it an "
            "array initial_state_distrib, or use learn()"
        )
    return np.eye(1, nr_states, seen.pop()).ravel()


def _live_states(listed: _Listed, initial: BoolArray) -> BoolArray:
    """The states in which an episode can be under way."""
    from scipy.sparse import csgraph, csr_array

    onward = ~listed.terminated
    edges = (listed.states[onward], listed.successors[onward])
    graph = csr_array((np.ones(onward.sum()), edges), shape=(len(initial),) * 2)
    steps = csgraph.dijkstra(graph, indices=np.flatnonzero(initial), min_only=True)
    live: BoolArray = np.isfinite(steps)
    return live


def _compare_with_samples(env: Any, listed: _Listed, initial: FloatArray, samples: int) -> None:
    starts, steps = _sample(env, listed, samples)
    seen = np.bincount(starts, minlength=len(initial))
    for state in np.flatnonzero(implausible(seen, len(starts), initial)):
        raise _contradiction(
            env, f"it started in state {state}", seen[state], len(starts), initial[state]
        )
    columns = (listed.states, listed.actions, listed.successors, listed.rewards, listed.terminated)
    every = np.vstack([np.column_stack(columns), np.reshape(steps, (-1, 5))]).astype(np.float32)
    outcomes, places = np.unique(every + 0.0, axis=0, return_inverse=True)
    of_table, of_samples = np.split(places.ravel(), [len(listed.states)])
    expected = np.bincount(of_table, listed.probabilities, len(outcomes))
    counts = np.bincount(of_samples, minlength=len(outcomes))
    choices = np.unique(outcomes[:, :2], axis=0, return_inverse=True)[1].ravel()
    trials = np.bincount(choices, counts)[choices]
    wrong = np.flatnonzero(implausible(counts, trials, expected))
    for place in sorted(wrong, key=lambda place: -counts[place]):
        state, action, successor, reward, terminated = outcomes[place].tolist()
        event = (
            f"action {action:.0f} in state {state:.0f} led to state {successor:.0f} with reward "
            f"{reward:g}{' and ended the episode' if terminated else ''}"
        )
        raise _contradiction(env, event, counts[place], trials[place], expected[place])


def _sample(env: Any, listed: _Listed, samples: int) -> tuple[IndexArray, list[Any]]:
    """Episodes that favour the least tried action of each state, to meet rare behaviour soon."""
    rng = np.random.default_rng(0)
    tries = np.full((env.observation_space.n, env.action_space.n), np.inf)
    # An action that the table says stays in place is tried too, but less often.
    costs = np.full(tries.shape, 5.0)
    moving = listed.successors != listed.states
    costs[listed.states[moving], listed.actions[moving]] = 1
    tries[listed.states, listed.actions] = 0
    tries += costs * rng.random(tries.shape)
    starts: list[int] = []
    steps: list[Any] = []
    ended = True
    while len(steps) < samples:
        if ended:
            state = env.reset(seed=None if starts else 0)[0]
            starts.append(state)
        action = int(tries[state].argmin())
        tries[state, action] += costs[state, action]
        successor, reward, terminated, truncated, _ = env.step(action)
        steps.append((state, action, successor, reward, terminated))
        state, ended = successor, terminated or truncated
    return np.array(starts, np.int64), steps


def _contradiction(env: Any, event: str, count: int, trials: float, chance: float) -> ModelError:
    return ModelError(
        f"the table of {env.unwrapped} does not describe it: {event} in {count} of {trials:.0f} "
        f"tries, and the table gives that probability {chance:.6g}. Use learn() for this simulator"
    )
