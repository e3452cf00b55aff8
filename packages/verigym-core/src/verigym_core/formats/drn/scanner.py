"""One compiled pass over the states, actions and branches of a DRN file.

Numbers and names are not interpreted here. Each becomes the number of a word, and a word that was
seen lately is not listed again, so each distinct number is converted about once.
"""

from typing import NamedTuple

import numpy as np

from verigym_core.arrays import AnyArray, IndexArray
from verigym_core.compiled import lean_kernel, lean_part

PROBLEMS = (
    "",
    'expected "state", "action" or a successor',
    "states must be numbered in order from 0, and be no more than @nr_states",
    'expected an observation such as "{3}"',
    "expected a list with a reward for each structure",
    "a label has no closing quote",
    "an action needs a name, and a state before it",
    "a branch needs an action before it",
    "the successor is not below @nr_states",
    'expected a branch such as "3 : 0.5" or "3 : [0.4, 0.6]"',
    "unexpected text at the end of the line",
)
_LINE, _ORDER, _OBSERVATION, _REWARDS, _QUOTE, _ACTION, _ORPHAN, _RANGE, _BRANCH, _REST = range(
    1, 11
)

_NEWLINE, _SPACE, _QUOTE_MARK, _COMMA, _SLASH, _COLON = b'\n ",/:'
_OPEN, _CLOSE, _OPEN_BRACE, _CLOSE_BRACE = b"[]{}"
_STATE_WORD, _ACTION_WORD = np.frombuffer(b"state", np.uint8), np.frombuffer(b"action", np.uint8)
_NUMBER, _NAME, _QUOTED = range(3)
_SLOTS = 1 << 14
_BYTES_PER_PIECE = 1 << 18
_TOO_LARGE = 1 << 31


class Scan(NamedTuple):
    """What a file lists. Values are pairs of word numbers, equal unless they are an interval.

    Attributes:
        words: The words, each followed by a newline.
        paid: For each list of rewards, its choice, or `~state`.
        rewards: The values of those lists, end to end.
        marks: A state and a word for each label.
    """

    choice_starts: IndexArray
    branch_starts: IndexArray
    successors: IndexArray
    probabilities: IndexArray
    actions: IndexArray
    observations: IndexArray
    paid: IndexArray
    rewards: IndexArray
    marks: IndexArray
    words: AnyArray


class ScanError(Exception):
    """Holds what is wrong, and the offset of the byte at which that shows."""


def scan(content: bytes, start: int, nr_states: int) -> tuple[Scan, bool]:
    """Scan text that ends in a newline, and say whether any probability is an interval."""
    text = np.frombuffer(content, np.uint8)
    # Each entry has a line, a comma, a blank or a quote of its own, which bounds their numbers.
    pieces = np.array_split(text, len(text) // _BYTES_PER_PIECE + 1)
    lines = sum(np.count_nonzero(piece == _NEWLINE) for piece in pieces) + 2
    values = sum(np.count_nonzero(piece == _COMMA) for piece in pieces) + lines
    labels = sum(np.count_nonzero(piece <= _QUOTE_MARK) for piece in pieces)
    shapes = (lines, lines, lines, (lines, 2), lines, lines, lines, (values, 2), (labels, 2))
    arrays: list[AnyArray] = [np.empty(shape, np.int32) for shape in shapes]
    arrays.append(np.empty(len(text), np.uint8))
    recent = np.zeros((_SLOTS + 1, 3), np.int64)
    problem, at, has_intervals, *sizes = _scan(text, start, nr_states, recent, *arrays)
    if problem:
        raise ScanError(PROBLEMS[problem], at)
    filled = (array[:size] for array, size in zip(arrays, sizes, strict=True))
    return Scan(*filled), bool(has_intervals)


@lean_part
def _skip_blanks(text: AnyArray, at: int) -> int:
    while text[at] <= _SPACE and text[at] != _NEWLINE:
        at += 1
    return at


@lean_part
def _after(text: AnyArray, at: int, keyword: AnyArray) -> int:
    """Where the text goes on after `keyword` and a blank, or 0 if they are not there."""
    for place in range(len(keyword)):
        if text[at + place] != keyword[place]:
            return 0
    end = at + len(keyword)
    return _skip_blanks(text, end) if text[end] <= _SPACE else 0


@lean_part
def _integer(text: AnyArray, at: int) -> tuple[int, int]:
    """A number, or -1 if there is none, and where the text goes on."""
    value, start = 0, at
    while 48 <= text[at] <= 57:
        value = min(value * 10 + text[at] - 48, _TOO_LARGE)
        at += 1
    return (value if at > start else -1), _skip_blanks(text, at)


@lean_part
def _word(
    text: AnyArray, at: int, kind: int, recent: IndexArray, words: AnyArray
) -> tuple[int, int]:
    """The number of the word at `at`, or -1 if there is none, and where it ends.

    A row of `recent` holds a word's start in the text, its length and its number. The last row
    holds how many bytes and words are listed.
    """
    start, digest = at, 0
    while True:
        byte = text[at]
        if kind == _QUOTED:
            if byte == _QUOTE_MARK or byte == _NEWLINE:  # noqa: SIM109
                break
        elif byte <= _SPACE or (kind == _NUMBER and (byte == _COMMA or byte == _CLOSE)):  # noqa: SIM109
            break
        digest = digest * 31 + byte
        at += 1
    length = at - start
    if length == 0:
        return -1, at
    slot = (digest * 0x1E3779B97F4A7C15 >> 40) & (_SLOTS - 1)
    same = 0
    if recent[slot, 1] == length:
        while same < length and text[recent[slot, 0] + same] == text[start + same]:
            same += 1
    if same < length:
        used = recent[_SLOTS, 0]
        for place in range(length):
            words[used + place] = text[start + place]
        words[used + length] = _NEWLINE
        recent[slot, 0], recent[slot, 1], recent[slot, 2] = start, length, recent[_SLOTS, 1]
        recent[_SLOTS, 0] += length + 1
        recent[_SLOTS, 1] += 1
    return recent[slot, 2], at


@lean_part
def _value(text: AnyArray, at: int, recent: IndexArray, words: AnyArray) -> tuple[int, int, int]:
    """The words of the ends of a number or an interval, of which one is -1 if it is malformed."""
    is_interval = text[at] == _OPEN
    low, at = _word(text, _skip_blanks(text, at + is_interval), _NUMBER, recent, words)
    at = _skip_blanks(text, at)
    if not is_interval:
        return low, low, at
    if text[at] != _COMMA:
        return -1, -1, at
    high, at = _word(text, _skip_blanks(text, at + 1), _NUMBER, recent, words)
    at = _skip_blanks(text, at)
    if text[at] != _CLOSE:
        return -1, -1, at
    return low, high, _skip_blanks(text, at + 1)


@lean_kernel
def _scan(
    text: AnyArray,
    at: int,
    nr_states: int,
    recent: IndexArray,
    choice_starts: IndexArray,
    branch_starts: IndexArray,
    successors: IndexArray,
    probabilities: IndexArray,
    actions: IndexArray,
    observations: IndexArray,
    paid: IndexArray,
    rewards: IndexArray,
    marks: IndexArray,
    words: AnyArray,
) -> tuple[int, ...]:
    """A problem or 0, its offset, whether intervals occur, and the lengths of `Scan`'s parts."""
    states = choices = branches = lists = values = labels = list_length = 0
    problem = has_intervals = 0
    while at < len(text) and not problem:
        at = _skip_blanks(text, at)
        if 48 <= text[at] <= 57:
            successor, at = _integer(text, at)
            if states == 0 or choice_starts[states - 1] == choices:
                problem = _ORPHAN
            elif successor >= nr_states:
                problem = _RANGE
            elif text[at] != _COLON:
                problem = _BRANCH
            else:
                at = _skip_blanks(text, at + 1)
                has_intervals |= text[at] == _OPEN
                low, high, at = _value(text, at, recent, words)
                problem = _BRANCH if low < 0 or high < 0 else 0
                successors[branches] = successor
                probabilities[branches, 0], probabilities[branches, 1] = low, high
                branches += 1
        elif text[at] != _NEWLINE and text[at] != _SLASH:
            after_state = _after(text, at, _STATE_WORD)
            after_action = _after(text, at, _ACTION_WORD)
            if after_state:
                number, at = _integer(text, after_state)
                problem = _ORDER if number != states or number >= nr_states else 0
                observation = -1
                if text[at] == _OPEN_BRACE:
                    observation, at = _integer(text, _skip_blanks(text, at + 1))
                    if 0 <= observation < _TOO_LARGE and text[at] == _CLOSE_BRACE:
                        at = _skip_blanks(text, at + 1)
                    else:
                        problem = _OBSERVATION
                choice_starts[states], observations[states] = choices, observation
                paid[lists] = ~states
                states += 1
            elif after_action:
                name, at = _word(text, after_action, _NAME, recent, words)
                at = _skip_blanks(text, at)
                problem = _ACTION if name < 0 or states == 0 else 0
                branch_starts[choices], actions[choices] = branches, name
                paid[lists] = choices
                choices += 1
            else:
                problem = _LINE
            if text[at] == _OPEN and not problem:
                first = values
                while not problem and (values == first or text[at] == _COMMA):
                    low, high, at = _value(text, _skip_blanks(text, at + 1), recent, words)
                    problem = _REWARDS if low < 0 or high < 0 else 0
                    rewards[values, 0], rewards[values, 1] = low, high
                    values += 1
                list_length = list_length or values - first
                lists += 1
                if text[at] == _CLOSE and values - first == list_length:
                    at = _skip_blanks(text, at + 1)
                else:
                    problem = _REWARDS
            while after_state and not problem and text[at] != _NEWLINE and text[at] != _SLASH:
                is_quoted = text[at] == _QUOTE_MARK
                kind = _QUOTED if is_quoted else _NAME
                label, at = _word(text, at + is_quoted, kind, recent, words)
                if label < 0 or (is_quoted and text[at] != _QUOTE_MARK):
                    problem = _QUOTE
                else:
                    at = _skip_blanks(text, at + is_quoted)
                    marks[labels, 0], marks[labels, 1] = states - 1, label
                    labels += 1
        if not problem:
            if text[at] == _SLASH and text[at + 1] == _SLASH:
                while text[at] != _NEWLINE:
                    at += 1
            if text[at] == _NEWLINE:
                at += 1
            else:
                problem = _REST
    choice_starts[states], branch_starts[choices] = choices, branches
    structure = (states + 1, choices + 1, branches, branches, choices, states)
    return (problem, at, has_intervals, *structure, lists, values, labels, recent[_SLOTS, 0])
