"""Reads files of properties, which may have names, comments, constants, formulas and labels."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from lark import Token

from verigym_core.errors import (
    ArgumentError,
    LimitError,
    OpenConstantsError,
    ParseError,
    UnsupportedError,
    list_alternatives,
)
from verigym_core.logic.builders import PATH_OPERATORS
from verigym_core.logic.grammar import place_of
from verigym_core.logic.operators import type_of
from verigym_core.logic.parsing import PROPERTIES, parse_property
from verigym_core.logic.precedence import LEVELS
from verigym_core.logic.printing import bracketed
from verigym_core.logic.syntax import Constant, Expression, Place
from verigym_core.logic.trees import (
    DEEPEST_NESTING,
    definitions_needed,
    depth_of,
    nodes_of,
    substituted,
)
from verigym_core.models.model import Model
from verigym_core.prism.constants import Constants, as_mapping, constant_expressions
from verigym_core.prism.parsing import parse_declarations
from verigym_core.prism.syntax import Declarations
from verigym_core.storage import PathLike, read_text

LARGEST_DEFINITION = 100_000
"""How many operators and operands a definition may have once those that it uses are written out."""

_DECLARING = ("const", "formula", "label")
_JOINING = {*LEVELS, "==", ":", ",", ">>"} - PATH_OPERATORS


class FileProperty(NamedTuple):
    """One property of a file, with the file's own definitions written out in it.

    Attributes:
        name: The name that the file gives it, if any.
        text: On one line, for messages and for Storm.
        expression: Its tree, or `None` if only Storm can check it.
        place: Where it starts.
    """

    name: str | None
    text: str
    expression: Expression | None
    place: Place


class PropertyFile(NamedTuple):
    """The properties of a file.

    Attributes:
        constants: The names of the constants that it declares.
        declared: The place of each of its constants, formulas and quoted labels.
    """

    properties: tuple[FileProperty, ...]
    constants: frozenset[str]
    declared: Mapping[str, Place]

    def model_from(self, load: Callable[[], Model]) -> Model:
        """The model that `load` gives, unless this file declares one of the model's names too."""
        try:
            model = load()
        except OpenConstantsError as error:  # The value may have gone to this file's namesake.
            self._refuse_clashes(error.names)
            raise
        labels = (f'"{name}"' for name in model.labels)
        self._refuse_clashes({*model.valuations, *model.definitions, *labels})
        return model

    def _refuse_clashes(self, taken: Container[str]) -> None:
        for key, place in self.declared.items():
            if key in taken:
                raise ParseError(
                    f"{place}: {key} is declared in the model already; delete this declaration, "
                    "since properties may use the model's, or choose another name"
                ) from None


class _Statement(NamedTuple):
    tokens: Sequence[Token]
    text: str
    place: Place
    name: str | None = None


def read_properties(
    path: PathLike, constants: Constants = None, only: Sequence[str | int] = ()
) -> PropertyFile:
    """Read a property file. A property ends with a semicolon or with its line.

    Args:
        path: The file.
        constants: Values for the constants that it leaves open and that its properties use. Others
            are passed over, since they may be the model's.
        only: The properties to read, by name or by position from 1; by default all.
    """
    statements = _statements(read_text(path), str(path))
    declared = Declarations(str(path))
    for statement in filter(_is_declaration, statements):
        part = parse_declarations(statement.text + ";", statement.place)
        declared.constants += part.constants
        declared.formulas += part.formulas
        declared.labels += part.labels
    names = frozenset(each.name.text for each in declared.constants)
    given = {name: value for name, value in as_mapping(constants).items() if name in names}
    keys = [each.name for each in declared.constants] + [each.name for each in declared.formulas]
    places = _distinct([*keys, *((f'"{name.text}"', name.place) for name, _ in declared.labels)])
    chosen = _chosen([_named(each) for each in statements if not _is_declaration(each)], only, path)
    used = {token.value for each in chosen for token in each.tokens}
    values = _written_out(declared, given, places, used)
    return PropertyFile(tuple(_property(each, values) for each in chosen), names, places)


def _chosen(
    listed: list[_Statement], only: Sequence[str | int], path: PathLike
) -> list[_Statement]:
    if not listed:
        raise ParseError(f"{path}:1:1: the file holds no property")
    _distinct((f'property "{each.name}"', each.place) for each in listed if each.name)
    named = {each.name: each for each in listed if each.name is not None}
    choices = {str(number): each for number, each in enumerate(listed, 1)} | named
    keys = [only] if isinstance(only, str) else list(map(str, only))
    for key in keys:
        if key not in choices:
            known = list_alternatives(key, named, "it")
            raise ArgumentError(f'{path} has no property named or numbered "{key}"; {known}')
    return [choices[key] for key in keys] or listed


def _distinct(names: Iterable[tuple[str, Place]]) -> dict[str, Place]:
    places: dict[str, Place] = {}
    for name, place in names:
        if places.setdefault(name, place) != place:
            raise ParseError(f"{place}: {name} is declared twice")
    return places


def _statements(text: str, source: str) -> list[_Statement]:
    groups: list[list[Token]] = [[]]
    depth = 0
    for token in PROPERTIES.tokens(text, Place(source, 1, 1)):
        last = groups[-1][-1] if groups[-1] else None
        if token == ";":
            groups.append([])
            depth = 0
            continue
        if last and depth == 0 and token.line != last.line and _starts_anew(last, token):
            groups.append([])
        groups[-1].append(token)
        depth += (token[-1] in "([{") - (token[-1] in ")]}" and token.type != "NAME")
    return [
        _Statement(tokens, text[tokens[0].start_pos : tokens[-1].end_pos], place_of(tokens[0]))
        for tokens in groups
        if tokens
    ]


def _starts_anew(last: Token, token: Token) -> bool:
    """Whether the first token of a line starts a statement, rather than going on with one."""
    is_complete = last.value not in _JOINING and last.value not in _DECLARING
    return is_complete and (token == "!" or (token.value not in _JOINING and token != "["))


def _is_declaration(statement: _Statement) -> bool:
    return statement.tokens[0] in _DECLARING


def _written_out(
    declared: Declarations, given: Mapping[str, object], places: Mapping[str, Place], used: set[str]
) -> dict[str, Expression]:
    """The file's definitions by key, in terms of the model's names alone."""
    written = {name.text: value or Constant(0) for name, _, value in declared.constants}
    written |= {name.text: value for name, value in declared.formulas}
    written |= {f'"{name.text}"': value for name, value in declared.labels}
    needed = {*definitions_needed(sorted(used), written), *given}
    # An open constant that nothing uses keeps its stand-in.
    constants = [each for each in declared.constants if each.value or each.name.text in needed]
    written |= constant_expressions(constants, given, declared.source)
    for name, kind, _ in constants:
        value = written[name.text]
        if isinstance(value, Constant):
            if kind == "double" and value.type_name == "int":
                written[name.text] = Constant(float(value.value), place=value.place)
            elif (found := type_of(value.value)) != kind:
                raise ParseError(f"{name.place}: {name.text} must be of type {kind}, got {found}")
    values: dict[str, Expression] = {}
    for key in definitions_needed(written, written):
        values[key] = _within_limits(substituted(written[key], values), places[key])
    return values


def _within_limits(expression: Expression, place: Place) -> Expression:
    is_large = any(count > LARGEST_DEFINITION for count, _ in enumerate(nodes_of(expression)))
    if is_large or depth_of(expression) > DEEPEST_NESTING:
        raise LimitError(
            f"{place}: with the definitions of the file written out, this has more than "
            f"{LARGEST_DEFINITION:,} parts or nests more than {DEEPEST_NESTING} deep"
        )
    return expression


def _named(statement: _Statement) -> _Statement:
    tokens, text, place, name = statement
    if len(tokens) > 2 and tokens[0].type == "STRING" and tokens[1] == ":":
        name, skipped = tokens[0][1:-1], _offset(tokens[2]) - _offset(tokens[0])
        tokens, text = tokens[2:], text[skipped:]
        place = Place(place.source, tokens[0].line or 1, tokens[0].column or 1)
    return _Statement(tokens, text, place, name)


def _property(statement: _Statement, values: Mapping[str, Expression]) -> FileProperty:
    tokens, text, place, name = statement
    expression = None
    with suppress(UnsupportedError):
        expression = _within_limits(substituted(parse_property(text, place), values), place)
    return FileProperty(name, _one_line(tokens, values), expression, place)


def _one_line(tokens: Sequence[Token], values: Mapping[str, Expression]) -> str:
    words, in_coalition = [], False
    for before, token in zip([tokens[0], *tokens], tokens, strict=False):
        if _offset(token) > (before.end_pos or 0):
            words.append(" ")
        in_coalition = token == "<<" or (in_coalition and token != ">>")
        names_a_reward = token.type == "STRING" and before.endswith("{")
        value = None if in_coalition or names_a_reward else values.get(token.value)
        words.append(token.value if value is None else bracketed(value))
    return "".join(words)


def _offset(token: Token) -> int:
    return token.start_pos or 0
