"""Reading DRN files."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from verigym_core.arrays import BoolArray, FloatArray, IndexArray, frozen
from verigym_core.errors import FormatError, LimitError
from verigym_core.formats import importing
from verigym_core.formats.decimals import from_lines
from verigym_core.formats.drn.header import NO_NAME, VERSION, Header, read_header
from verigym_core.formats.drn.scanner import ScanError, scan
from verigym_core.models.model import Model
from verigym_core.models.parts import Initial, Rewards
from verigym_core.storage import read_text

MOST_NAMES = 4096
"""How many labels, and how many reward structures, a file may have."""


def read_drn(path: Path, max_states: int | None = None) -> Model:
    """The model in a DRN file."""
    content = read_text(path).encode()
    content += b"" if content.endswith(b"\n") else b"\n"
    with importing.reading(path, "DRN"):
        header = read_header(content, path)
        importing.check_state_limit(path, header.nr_states, max_states)
        return _Body(content, header, path).model()


class _Body:
    """What a file lists after `@model`."""

    def __init__(self, content: bytes, header: Header, path: Path) -> None:
        self.content, self.header, self.path = content, header, path
        try:
            self.scan, self.has_intervals = scan(content, header.end, header.nr_states)
        except ScanError as error:
            raise self._error_at(*error.args) from None
        self.word_ends = np.flatnonzero(self.scan.words == ord("\n"))

    def model(self) -> Model:
        found, ours = self.scan, self.header.ours
        self._check_counts()
        plain = importing.stored_attributes(self.path, ours, VERSION) if ours else {}
        declared = plain.pop("action_names", None)
        numbers = self._numbers()
        labels = self._labels(ours["labels"] if ours else [])
        if "init" not in labels:
            raise FormatError(f'{self.path}: no state has the label "init"')
        ends = found.probabilities if self.has_intervals else found.probabilities[:, 0]
        parts = {
            **importing.checked_starts(found.choice_starts, found.branch_starts, len(ends)),
            "successors": found.successors,
            "probabilities": frozen(numbers[ends]),
            "initial": Initial(np.flatnonzero(labels.pop("init"))),
            "labels": labels,
            "rewards": self._rewards(numbers),
            "observations": self._observations(),
            **plain,
        }
        names, name_of_choice = self._distinct(found.actions)
        names = ["" if name == NO_NAME else name for name in names]
        return importing.imported_model(parts, names, name_of_choice, declared)

    def _error_at(self, problem: str, offset: int) -> FormatError:
        line = self.content.count(b"\n", 0, offset) + 1
        before = self.content[self.content.rfind(b"\n", 0, offset) + 1 : offset]
        column = len(before.decode(errors="replace")) + 1
        return FormatError(f"{self.path}:{line}:{column}: {problem}")

    def _check_counts(self) -> None:
        header, found = self.header, self.scan
        for name, declared, listed in (
            ("states", header.nr_states, len(found.observations)),
            ("choices", header.nr_choices, len(found.actions)),
            ("branches", header.ours and header.ours["nr_branches"], len(found.successors)),
        ):
            if declared is not None and declared != listed:
                raise FormatError(
                    f"{self.path} declares {declared:,} {name} and lists {listed:,}; "
                    "it may be cut short"
                )
        if header.kind == "dtmc" and len(found.actions) > header.nr_states:
            raise FormatError(f"{self.path} is a DTMC, and yet a state has several actions")

    def _numbers(self) -> FloatArray:
        """The value of each word that is used as a number."""
        numbers = from_lines(self.scan.words, len(self.word_ends))
        is_number = np.zeros(len(numbers), bool)
        is_number[self.scan.probabilities] = is_number[self.scan.rewards] = True
        for word in np.flatnonzero(is_number & np.isnan(numbers)).tolist():
            numbers[word] = self._number(self._word(word))
        return numbers

    def _word(self, number: int) -> str:
        start = self.word_ends[number - 1] + 1 if number else 0
        return self.scan.words[start : self.word_ends[number]].tobytes().decode()

    def _number(self, word: str) -> float:
        text = self.header.placeholders.get(word, word)
        with suppress(ArithmeticError, ValueError):
            numerator, slash, denominator = text.partition("/")
            return int(numerator) / int(denominator) if slash else float(text)
        found = (self.content.find(f"{lead}{word}".encode(), self.header.end) for lead in " \t:[,")
        offset = min((place + 1 for place in found if place >= 0), default=self.header.end)
        raise self._error_at(f'"{word[:40]}" is not a number', offset)

    def _distinct(self, words: IndexArray) -> tuple[list[str], IndexArray]:
        """The distinct texts of some words, and the position of each word among them."""
        places: dict[str, int] = {}
        place_of_word = np.zeros(len(self.word_ends), np.int32)
        for word in np.flatnonzero(np.bincount(words)).tolist():
            place_of_word[word] = places.setdefault(self._word(word), len(places))
        return list(places), place_of_word[words]

    def _labels(self, declared: list[str]) -> dict[str, BoolArray]:
        states, words = self.scan.marks.T
        used, places = self._distinct(words)
        names = {name: row for row, name in enumerate(dict.fromkeys([*declared, *used]))}
        self._check_names("labels", len(names))
        masks = np.zeros((len(names), self.header.nr_states), bool)
        masks[np.array([names[name] for name in used], np.int64)[places], states] = True
        return dict(zip(names, frozen(masks), strict=True))

    def _rewards(self, numbers: FloatArray) -> dict[str, Rewards]:
        paid, values = self.scan.paid, self.scan.rewards
        count = len(values) // max(len(paid), 1)
        names = self.header.reward_names(count)
        self._check_names("reward structures", len(names))
        if len(paid) == 0:
            return {name: Rewards() for name in names}
        if len(set(names)) != count or len(names) != count:
            raise FormatError(
                f"{self.path} lists {count} rewards at a time, so @reward_models must give as "
                "many different names"
            )
        table = values.reshape(len(paid), count, 2)

        def part(rows: IndexArray, owners: IndexArray, size: int) -> list[FloatArray | None]:
            parts: list[FloatArray | None] = []
            for words in np.take(table, rows, axis=0).transpose(1, 0, 2):
                given = importing.narrowed(numbers.take(importing.narrowed(words)))
                if len(given) < size:
                    listed, given = given, np.zeros((size, *given.shape[1:]))
                    given[owners] = listed
                parts.append(frozen(given) if given.any() else None)
            return parts

        of_states, of_choices = np.flatnonzero(paid < 0), np.flatnonzero(paid >= 0)
        states = part(of_states, ~paid[of_states], self.header.nr_states)
        choices = part(of_choices, paid[of_choices], len(self.scan.actions))
        return dict(zip(names, map(Rewards, states, choices), strict=True))

    def _observations(self) -> IndexArray | None:
        is_pomdp = self.header.kind == "pomdp"
        if (wrong := (self.scan.observations >= 0) != is_pomdp).any():
            raise FormatError(
                f"{self.path}: state {wrong.argmax()} must have {'an' if is_pomdp else 'no'} "
                f"observation, since the type is {self.header.kind.upper()}"
            )
        return self.scan.observations if is_pomdp else None

    def _check_names(self, kind: str, count: int) -> None:
        if count > MOST_NAMES:
            raise LimitError(f"{self.path} has {count:,} {kind}, over the limit of {MOST_NAMES:,}")
