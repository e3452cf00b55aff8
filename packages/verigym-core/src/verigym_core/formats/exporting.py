"""What a model needs before other tools see it, whatever the format."""

import warnings
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

import numpy as np

from verigym_core.arrays import BoolArray, FloatArray, IndexArray, rows_of
from verigym_core.bindings.states import IndexMap, ValuationMap
from verigym_core.errors import UnsupportedError, VeriGymWarning
from verigym_core.models.model import Model
from verigym_core.models.parts import NO_ACTION


class Branches(NamedTuple):
    """The branches of a model as Storm needs them: each successor once, in rising order.

    Attributes:
        places: Where each branch of the model went; `None` if all stayed where they were.
        repeats: The branches of the model that were summed with others, if any were.
    """

    starts: IndexArray
    successors: IndexArray
    probabilities: FloatArray
    places: IndexArray | None = None
    repeats: IndexArray | None = None


def sorted_branches(model: Model) -> Branches:
    """Sort the successors of each choice, and sum the probabilities of those that repeat."""
    starts, successors = model.branch_starts, model.successors
    rising = successors[1:] > successors[:-1]
    rising[starts[1:-1] - 1] = True
    if rising.all():
        return Branches(starts, successors, model.probabilities)
    keys = rows_of(starts).astype(np.int64) * model.nr_states + successors
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
    ranks: IndexArray = np.cumsum(is_first, dtype=starts.dtype) - 1
    places = np.empty_like(ranks)
    places[order] = ranks
    probabilities = np.take(model.probabilities, order, axis=0)
    if is_first.all():
        return Branches(starts, successors[order], probabilities, places)
    first, later = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    sums, summed = np.take(probabilities, first, axis=0), ranks[later]
    np.add.at(sums, summed, probabilities[later])
    sums[summed] = np.minimum(sums[summed], 1)
    repeats = order[np.union1d(later, later - 1)]
    starts = np.append(ranks[starts[:-1]], len(first))
    return Branches(starts, successors[order[first]], sums, places, repeats)


def has_intervals(model: Model) -> bool:
    """Whether Storm must read this model as an interval model, whatever its start."""
    return model.probabilities.ndim == 2 or any(each.is_interval for each in model.rewards.values())


def named_choices(model: Model) -> tuple[list[str], IndexArray]:
    """The distinct names of a model's actions, and the position of each choice's name."""
    if model.action_names:
        numbers = model.actions % len(model.action_names)
        names = list(model.action_names)
    elif model.nr_actions <= model.nr_choices:
        numbers, names = np.maximum(model.actions, 0), list(map(str, range(model.nr_actions)))
    else:
        used, numbers = np.unique(np.maximum(model.actions, 0), return_inverse=True)
        names = list(map(str, used.tolist()))
    if (idle := model.actions == NO_ACTION).any():
        numbers[idle] = len(names)
        names.append("")
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    return list(places), np.array([places[name] for name in names], np.int32)[numbers]


def initial_mask(model: Model) -> BoolArray:
    """The states in which the model can start."""
    return _mask_of(model, model.initial.states)


def exported_labels(model: Model) -> dict[str, BoolArray]:
    """The model's labels, with `deadlock` and `unknown` for what other tools have no notion of.

    A label `init` that marks the initial states is left out, since every tool makes its own.
    """
    labels = dict(model.labels)
    if "init" in labels and np.array_equal(labels["init"], initial_mask(model)):
        del labels["init"]
    if (idle := model.actions[model.choice_starts[:-1]] == NO_ACTION).any():
        labels.setdefault("deadlock", idle)
    if model.unknown_state is not None:
        mask = _mask_of(model, model.unknown_state)
        taken = [name for name, other in labels.items() if not np.array_equal(other, mask)]
        name = free_name("unknown", taken)
        labels[name] = mask
        warn(
            f'state {model.unknown_state}, labelled "{name}", stands for all that was never seen; '
            "other tools treat it as an ordinary state, so their results are no bounds"
        )
    return labels


def refuse_lost_start(model: Model, target: str) -> None:
    """Refuse a start that `target`, which knows only a set of initial states, would change."""
    if model.initial.probabilities is not None and len(model.initial.states) > 1:
        raise UnsupportedError(
            f"{target} cannot hold an initial distribution; save the model as .umb, or make the "
            "states a set with model.replace(initial=Initial(model.initial.states))"
        )
    if "init" in model.labels and not np.array_equal(model.labels["init"], initial_mask(model)):
        raise UnsupportedError(
            f'{target} keeps the label "init" for the initial states, and this model has it on '
            "others; rename the label"
        )


def plain_attributes(model: Model) -> dict[str, Any]:
    """The attributes that no format has a place for and that JSON can hold."""
    return {
        "action_names": model.action_names,
        "steps_per_turn": int(model.steps_per_turn),
        "horizon": None if model.horizon is None else int(model.horizon),
        "default_property": model.default_property,
        "unknown_state": None if model.unknown_state is None else int(model.unknown_state),
        "assumptions": model.assumptions,
    }


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores after it as make it differ from those that are taken."""
    while name in taken:
        name += "_"
    return name


def spellable_names(
    names: Iterable[str], spell: Callable[[str], str], kind: str, target: str
) -> dict[str, str]:
    """A distinct name for each of `names` that `target` can spell, with a warning for any change.

    Args:
        names: The user's names.
        spell: Gives the nearest name that the format allows.
        kind: What the names are of, such as "label".
        target: The name of the format.
    """
    nearest = {name: spell(name) for name in names}
    taken = {name for name, spelt in nearest.items() if spelt == name}
    changed = [name for name in nearest if name not in taken]
    for name in changed:
        nearest[name] = free_name(nearest[name], taken)
        taken.add(nearest[name])
    if changed:
        changes = ", ".join(f"{name!r} becomes {nearest[name]!r}" for name in changed[:5])
        warn(f"{target} cannot spell every {kind}: {changes}{', ...' * (len(changed) > 5)}")
    return nearest


def warn_of_lost_parts(model: Model, target: str) -> None:
    """Name the parts that tie a model to its environment, which only UMB holds."""
    binding = model.binding
    is_plain = binding is None or (
        isinstance(binding.states, IndexMap | ValuationMap) and binding.actions.table is None
    )
    if lost := ["binding"] * (not is_plain) + ["estimate"] * (model.estimate is not None):
        warn(f"{target} has no place for the model's {' and '.join(lost)}; a .umb file has")


def warn(message: str) -> None:
    """Tell the user about something that an export changes."""
    warnings.warn(message, VeriGymWarning, stacklevel=2)


def _mask_of(model: Model, states: IndexArray | int) -> BoolArray:
    mask = np.zeros(model.nr_states, bool)
    mask[states] = True
    return mask
