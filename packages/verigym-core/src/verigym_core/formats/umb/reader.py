"""Reading UMB files, our own and those of other tools."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from verigym_core.arrays import AnyArray, FloatArray, IndexArray, frozen
from verigym_core.bindings.states import Functions
from verigym_core.errors import LimitError, UnsupportedError
from verigym_core.formats import importing
from verigym_core.formats.umb import extras, valuations
from verigym_core.formats.umb.archive import Members, array_in, bitset_in, open_members
from verigym_core.models.expectation import expected_rewards
from verigym_core.models.model import Model
from verigym_core.models.parts import NO_ACTION, Initial, Rewards
from verigym_core.models.validation import whole_numbers

MOST_JSON_BYTES = 32 << 20
MOST_PLAYERS = 10_000
MOST_UNUSED_ACTIONS = 1_000_000
_WORTH_A_THREAD = 200_000


def read_umb(
    path: Path, max_states: int | None = None, functions: Functions | None = None
) -> Model:
    """The model in a UMB file."""
    return read_umb_as(path, path, max_states=max_states, functions=functions)


def read_umb_as(
    path: Path,
    source: object,
    *,
    max_states: int | None = None,
    functions: Functions | None = None,
    action_names: Sequence[str] | None = None,
) -> Model:
    """The model in a UMB file that was made from `source`, which messages name in its place."""
    with importing.reading(source, "UMB"), open_members(path) as members:
        contents = _Contents(members, source)
        importing.check_state_limit(source, contents.counts["states"], max_states)
        try:
            parts = contents.parts()
        except UnsupportedError as error:
            raise UnsupportedError(f"cannot read {source}: {error}") from None
        if extras.DESCRIPTION not in members:
            return contents.foreign_model(parts, action_names)
        description = contents.json(extras.DESCRIPTION)
        return Model(**extras.restored(parts, members, description, source, functions))


class _Contents:
    """The members of a file, read as its index describes them."""

    def __init__(self, members: Members, source: object) -> None:
        self.members = members
        self.source = source
        self.index = self.json("index.json")
        self.system = self.index["transition-system"]
        self.counts = {name: self._count(name) for name in ("states", "choices", "branches")}

    def json(self, name: str) -> Any:
        if len(content := self.members[name]) > MOST_JSON_BYTES:
            raise LimitError(f"{self.source}: {name} is over {MOST_JSON_BYTES:,} bytes")
        return json.loads(content.tobytes())

    def parts(self) -> dict[str, Any]:
        """The attributes of a model that the standard members hold, actions aside."""
        if self.index["format-version"] != 1:
            raise UnsupportedError(f"it has UMB version {self.index['format-version']}, not 1")
        if self.system["time"] != "discrete":
            raise UnsupportedError("it has continuous time, and VeriGym only discrete steps")
        if self.counts["branches"] < _WORTH_A_THREAD:
            return self._structure() | self._annotated_parts()
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as helper:
            annotations = helper.submit(self._annotated_parts)
            return self._structure() | annotations.result()

    def foreign_model(self, parts: dict[str, Any], declared: Sequence[str] | None) -> Model:
        """The model in a file without our extras."""
        rewards = {}
        for name, found in sorted(self._annotations("rewards").items()):
            state, choice = parts["rewards"][name]
            if (paid := self._reward(*found, "branches")) is not None:
                if parts["probabilities"].ndim == 2:
                    raise UnsupportedError(
                        f'cannot read {self.source}: "{name}" rewards branches whose '
                        "probabilities are intervals"
                    )
                choice = expected_rewards(
                    parts["branch_starts"], parts["probabilities"], paid, choice
                )
            plain = (p if p is None else importing.narrowed(p) for p in (state, choice))
            rewards[name] = Rewards(*plain)
        names, numbers = self._action_names()
        if self._count("players") == 0:  # Storm lists the names of all commands that overlap.
            names = [name.partition(",")[0] for name in names]
        model = importing.imported_model({**parts, "rewards": rewards}, names, numbers, declared)
        return _without_idle_player(model)

    def _structure(self) -> dict[str, Any]:
        # The sizes of these members vouch for the counts, before anything is made from a count.
        successors = self._array("branch-to-target.bin", "<u8", "branches")
        successors = whole_numbers("successors", successors, 0, self.counts["states"] - 1)
        probabilities = self._numbers(
            "branch-to-probability.bin", self.system["branch-probability-type"], "branches"
        )
        branch_starts = self._starts("choice-to-branches.bin", "choices", "branches")
        choice_starts = self._starts("state-to-choices.bin", "states", "choices")
        return {
            **importing.checked_starts(choice_starts, branch_starts, len(successors)),
            "successors": successors,
            "probabilities": probabilities,
            "initial": self._initial(),
            **self._players(),
            **self._observations(),
        }

    def _annotated_parts(self) -> dict[str, Any]:
        return {
            "labels": {
                name: frozen(
                    bitset_in(self.members, f"{folder}/states/values.bin", self.counts["states"])
                )
                for name, (folder, entry) in self._annotations("aps").items()
                if "states" in entry["applies-to"]
            },
            "rewards": {
                name: Rewards(*(self._reward(*found, entity) for entity in ("states", "choices")))
                for name, found in self._annotations("rewards").items()
            },
            "valuations": self._valuations("states"),
            "observation_valuations": self._valuations("observations"),
        }

    def _count(self, name: str) -> int:
        count = self.system.get(f"#{name}", 0)
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"#{name} is {count!r}")
        return count

    def _array(self, name: str, dtype: str, entity: str) -> AnyArray:
        return array_in(self.members, name, dtype, self.counts[entity])

    def _numbers(self, name: str, value_type: Mapping[str, Any], entity: str) -> FloatArray:
        kind = value_type["type"]
        if kind not in ("double", "double-interval"):
            raise UnsupportedError(f'{name} has the type "{kind}"; export the model with doubles')
        return self._array(name, "<f8" if kind == "double" else "(2,)<f8", entity)

    def _starts(self, name: str, rows: str, entries: str) -> AnyArray:
        if name not in self.members and self.counts[rows] == self.counts[entries]:
            return frozen(np.arange(self.counts[rows] + 1))
        return array_in(self.members, name, "<u8", self.counts[rows] + 1)

    def _initial(self) -> Initial:
        mask = bitset_in(self.members, "state-is-initial.bin", self.counts["states"])
        states = np.flatnonzero(mask)
        if len(states) != self.system.get("#initial-states", len(states)):
            raise ValueError(f"the index does not count the {len(states)} initial states")
        return Initial(states)

    def _annotations(self, group: str) -> dict[str, tuple[str, Mapping[str, Any]]]:
        """The folder and the index entry of each label or reward structure, by name."""
        entries = self.index.get("annotations", {}).get(group, {})
        unnamed = "default" if group == "rewards" else None
        named = {
            str(entry.get("alias", "" if key == unnamed else key)): (
                f"annotations/{group}/{key}",
                entry,
            )
            for key, entry in entries.items()
        }
        if len(named) < len(entries):
            raise ValueError(f"two of its {group} have the same name")
        return named

    def _reward(self, folder: str, entry: Mapping[str, Any], entity: str) -> FloatArray | None:
        if not set(entry["applies-to"]) <= set(self.counts) or "probability-type" in entry:
            raise UnsupportedError(f"{folder} is not one number for each state, choice or branch")
        if entity not in entry["applies-to"]:
            return None
        return self._numbers(f"{folder}/{entity}/values.bin", entry["type"], entity)

    def _valuations(self, entity: str) -> dict[str, AnyArray]:
        if (entry := self.index.get("valuations", {}).get(entity)) is None:
            return {}
        content = self.members.get(f"valuations/{entity}/valuations.bin", np.zeros(0, np.uint8))
        return valuations.unpack(entry, content, self._count(entity))

    def _players(self) -> dict[str, Any]:
        if (count := self._count("players")) < 2:
            if count == 0 and self.counts["choices"] != self.counts["states"]:
                raise ValueError("it has no player, and yet not one choice a state")
            return {}
        if count > MOST_PLAYERS:
            raise LimitError(f"{self.source} has over {MOST_PLAYERS:,} players")
        names = self.system.get("player-names") or [f"p{n + 1}" for n in range(count)]
        owners = self._array("state-to-player.bin", "<u4", "states")
        return {"owners": owners, "player_names": tuple(map(str, names))}

    def _observations(self) -> dict[str, Any]:
        if (count := self._count("observations")) == 0:
            return {}
        is_random = "observation-probability-type" in self.system
        if is_random or self.system["observations-apply-to"] != "states":
            raise UnsupportedError("its observations are not a function of the state")
        shown = self._array("observations/states/values.bin", "<u8", "states")
        return {"observations": whole_numbers("observations", shown, 0, count - 1)}

    def _action_names(self) -> tuple[list[str], IndexArray]:
        count = self._count("choice-actions")
        if count == 0 or (count == 1 and "actions/choices/values.bin" not in self.members):
            return [""], np.zeros(self.counts["choices"], np.int32)
        given = self._array("actions/choices/values.bin", "<u4", "choices")
        numbers = whole_numbers("actions", given, 0, count - 1)
        if "actions/choices/string-mapping.bin" not in self.members:
            used, numbers = np.unique(numbers, return_inverse=True)
            return list(map(str, used.tolist())), numbers
        if count > len(numbers) + MOST_UNUSED_ACTIONS:
            raise LimitError(f"{self.source} names {count:,} actions, far more than it has choices")
        starts = array_in(self.members, "actions/choices/string-mapping.bin", "<u8", count + 1)
        text = array_in(self.members, "actions/choices/strings.bin", "u1", int(starts[-1]))
        if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
            raise ValueError("the offsets of the action names do not rise from 0")
        return [text[a:b].tobytes().decode() for a, b in pairwise(starts.tolist())], numbers


def _without_idle_player(model: Model) -> Model:
    """Storm gives the deadlocks of a game to a player of their own, whom no program declares."""
    last = len(model.player_names) - 1
    if model.owners is None or model.player_names[last] != f"unnamed_player{last}":
        return model
    theirs = model.owners == last
    if (model.actions[model.choice_starts[:-1][theirs]] != NO_ACTION).any():
        return model
    owners = np.where(theirs, 0, model.owners)
    return model.replace(owners=owners, player_names=model.player_names[:last])
