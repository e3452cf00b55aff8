"""The user's labels: expressions over a step, or functions of one observation."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from verigym_core.arrays import AnyArray
from verigym_core.bindings.cells import Cells
from verigym_core.bindings.observations import FEATURES, ObservationReader, Part
from verigym_core.bindings.states import Functions
from verigym_core.errors import ArgumentError, LimitError, VeriGymError, list_alternatives
from verigym_core.logic.evaluation import evaluate, names_in
from verigym_core.logic.syntax import Expression, Label
from verigym_core.logic.trees import nodes_of
from verigym_envs.learning.abstraction.spaces import parts_of

LabelsLike: TypeAlias = Mapping[str, str | Callable[[Any], Any]] | None

MOST_LABELS = 30
_STEP_VARIABLES: dict[str, AnyArray] = {"reward": np.zeros(0), "terminated": np.zeros(0, bool)}
_RESERVED = ("unknown", "init", "deadlock", FEATURES)
_OWN_NAMES = (
    "A simulator is read by its observations, so write a label or variable of its own as a "
    'condition on those, such as "obs[0] = 3" or "terminated & reward < 0", or as a function'
)


class Labels(NamedTuple):
    """Labels, sorted by what they look at.

    Attributes:
        functions: The user's functions.
        of_observation: Expressions that an observation decides alone.
        of_step: Expressions that also read `reward` or `terminated`.
    """

    functions: Functions
    of_observation: Mapping[str, Expression]
    of_step: Mapping[str, Expression]

    @property
    def expressions(self) -> dict[str, Expression]:
        return {**self.of_observation, **self.of_step}

    @classmethod
    def of_cells(cls, cells: Cells) -> "Labels":
        """The labels that an earlier model was learned with."""
        return cls(cells.reader.labels, cells.expressions, cells.step_labels)

    def equals(self, other: "Labels") -> bool:
        """Whether both have the same functions, and expressions that are written alike."""
        from verigym_core.logic.printing import to_text

        ours, theirs = (
            {name: to_text(expression) for name, expression in each.expressions.items()}
            for each in (self, other)
        )
        return ours == theirs and self.functions == other.functions

    def parts_in(self, space: spaces.Space[Any]) -> tuple[Part, ...]:
        """The arrays of an observation, or none if no expression may mean one of them."""
        names = {name for each in self.expressions.values() for name in names_in(each)}
        keys = space.spaces if isinstance(space, spaces.Dict) else {}
        return parts_of(space) if names - (_STEP_VARIABLES.keys() - keys.keys()) else ()

    def check(self, reader: ObservationReader) -> None:
        """Refuse expressions that name what does not exist, or that are no truth values."""
        for label, expression in self.expressions.items():
            names = names_in(expression)
            for name in names:
                _refuse_misread_key(label, name, reader)
            columns = {**reader.variables(np.zeros((0, reader.width)), names), **_STEP_VARIABLES}
            if unknown := [name for name in names if name not in columns]:
                known = list_alternatives(unknown[0], [*_STEP_VARIABLES, *reader.columns], "a step")
                way_out = "" if reader.keys or known.endswith("?") else f". {_OWN_NAMES}"
                raise ArgumentError(
                    f'unknown name "{unknown[0]}" in label "{label}"; {known}{way_out}'
                )
            if named := [node.name for node in nodes_of(expression) if isinstance(node, Label)]:
                raise ArgumentError(f'label "{label}" names the label "{named[0]}". {_OWN_NAMES}')
            try:
                kind = np.asarray(evaluate(expression, columns)).dtype.kind
            except VeriGymError as error:
                raise type(error)(f'label "{label}": {error}') from error
            if kind != "b":
                from verigym_core.logic.printing import to_text

                raise ArgumentError(
                    f'label "{label}" is a number; it must be true or false, '
                    f'as "{to_text(expression)} > 0" is'
                )


def _refuse_misread_key(label: str, name: str, reader: ObservationReader) -> None:
    """Raise if `name` looks like a key of the observation, but would be read as something else."""
    read_as = None if name in _STEP_VARIABLES else reader.columns.get(name)
    is_unknown = read_as is None and name not in _STEP_VARIABLES
    for column, key in reader.keys.items():
        stem = key.split("[")[0]
        if column != read_as and name in (key, stem) and (name == key or not is_unknown):
            fault = f'"{name}" is a key of the observation, but that name has another meaning'
        elif is_unknown and not stem.isidentifier() and name in re.findall(r"[\w\[\]]+", key):
            fault = f'the key "{stem}" is no name that an expression can hold'
        else:
            continue
        entry = f"obs[{column}]"
        way_out = "a function" if entry in reader.keys.values() else entry
        raise ArgumentError(f'label "{label}": {fault}; for the entry "{key}", write {way_out}')


def read_labels(labels: LabelsLike) -> Labels:
    """Parse and sort the user's labels."""
    if labels is None:
        return Labels({}, {}, {})
    if not isinstance(labels, Mapping):
        raise ArgumentError(f'labels must be a dict such as {{"goal": "obs = 15"}}, got {labels!r}')
    if len(labels) > MOST_LABELS:
        raise LimitError(f"there can be up to {MOST_LABELS} labels, got {len(labels)}")
    functions, of_observation, of_step = {}, {}, {}
    for name, label in labels.items():
        if not (isinstance(name, str) and name.isidentifier()) or name in _RESERVED:
            raise ArgumentError(
                f"a label's name must be a word other than {', '.join(_RESERVED)}, got {name!r}"
            )
        if callable(label):
            functions[name] = label
        elif set(names_in(expression := _parsed(name, label))) & set(_STEP_VARIABLES):
            of_step[name] = expression
        else:
            of_observation[name] = expression
    return Labels(functions, of_observation, of_step)


def _parsed(name: str, label: object) -> Expression:
    from verigym_core.logic.parsing import parse_expression

    if not isinstance(label, str):
        raise ArgumentError(
            f'label "{name}" must be an expression or a function of one observation, got {label!r}'
        )
    try:
        return parse_expression(label)
    except VeriGymError as error:
        raise type(error)(f'label "{name}": {error}') from error
