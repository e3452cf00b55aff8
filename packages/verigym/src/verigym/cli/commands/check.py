"""`verigym check`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from verigym.cli import options
from verigym.cli.loading import load_model
from verigym.cli.output import print_json, print_rows, result_fields, title_and_size
from verigym.cli.reporting import Report, ReportFile
from verigym_core.errors import ArgumentError, UnsupportedError, VeriGymError
from verigym_core.summaries import result_rows

if TYPE_CHECKING:
    from verigym_core import Result
    from verigym_core.logic.syntax import Expression, Place
    from verigym_core.prism import PropertyFile

_INTERRUPTED = 130
# By its text, as the two engines read properties into different trees.
_PLAIN_THRESHOLD = re.compile(r"[\s(]*((?:[PRST]|LRA)(?:\s*\{[^}]*\})?)\s*([<>]=?)")


class Engine(StrEnum):
    """Who solves."""

    NATIVE = "native"
    STORM = "storm"


class _Question(NamedTuple):
    """A property, or `None` for the model's own, with what a file says about it."""

    text: str | None
    tree: "Expression | None" = None
    name: str | None = None
    place: "Place | None" = None


def run(
    context: typer.Context,
    file: options.ModelFile,
    property_file: Annotated[
        Path | None, typer.Argument(metavar="PROPERTIES", help="A file of properties.")
    ] = None,
    properties: Annotated[
        list[str] | None,
        typer.Option(
            "--property",
            "-p",
            metavar="PROPERTY",
            help="What to check; with a file of properties, the name or number of one. May repeat.",
        ),
    ] = None,
    constants: options.Constants = None,
    precision: Annotated[float, typer.Option(help="The relative error allowed.")] = 1e-6,
    time_limit: options.TimeLimit = None,
    engine: Annotated[
        Engine, typer.Option(help="Storm also solves LTL, long-run averages and reward bounds.")
    ] = Engine.NATIVE,
    max_states: options.MaxStates = None,
    instance: options.Instance = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Verify this saved policy, not the best.")
    ] = None,
    save_policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the policy that attains the bound.")
    ] = None,
    report_file: ReportFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Compute sound bounds on properties of a model."""
    import verigym_core

    given = options.constants_text(constants)
    asked = properties or []
    listed, given = _read(file, property_file, given, asked) if property_file else (None, given)
    questions = _questions(listed, asked)
    if save_policy and len(questions) > 1:
        raise ArgumentError(
            f"--save-policy needs one property, got {len(questions)}; pick it with -p"
        )
    options.check_target(save_policy, file, property_file, instance)
    report = Report(context, report_file, file, property_file, instance, policy, output=save_policy)
    if engine is Engine.NATIVE:  # A typing mistake should not wait for a large model.
        for text, tree, _, place in questions:
            if text and not tree:
                with _errors_at(place, text):
                    verigym_core.parse_property(text)
    fixed = None if policy is None else verigym_core.load_policy(policy)
    load = partial(load_model, file, given, max_states, instance)
    model = listed.model_from(load) if listed else load()
    if questions[0].text is None and model.default_property is None:
        raise ArgumentError("give a property, as in -p 'Pmax=? [F \"goal\"]', or a file of them")
    if save_policy and fixed is None and model.kind != "dtmc":
        _refuse_worst_policy(questions[0].text or model.default_property or "")
    if not as_json:
        print_rows([("model", title_and_size(model))])

    answers = []
    for text, tree, name, place in questions:
        with _errors_at(place, text):
            result = verigym_core.check(
                model,
                tree if tree and engine is Engine.NATIVE else text,
                precision=precision,
                time_limit=time_limit,
                engine=engine.value,
                policy=fixed,
            )
        result = replace(result, query=text or result.query)
        report.add(result)
        if as_json:
            answers.append(_fields(result, name))
        else:
            _show(result, name)
        if result.stopped_by == "interrupt":
            break
    if as_json:
        several = {"states": model.nr_states, "results": answers}
        print_json(several if len(questions) > 1 else answers[0])
    if save_policy:
        _save_policy(result, save_policy)
    report.write(f"Checking {file.name}" + (f" under {policy.name}" if policy else ""))
    if result.stopped_by == "interrupt":
        raise typer.Exit(_INTERRUPTED)


def _read(
    file: Path, property_file: Path, constants: str | None, asked: list[str]
) -> tuple["PropertyFile", Any]:
    """The properties that were asked of a file, and the constants that are left for the model."""
    from verigym_core.formats.files import PRISM_SUFFIXES
    from verigym_core.prism import parse_constants, read_properties

    if "[" in str(property_file) and not property_file.exists():
        raise ArgumentError(f"there is no file '{property_file}'; a property needs -p before it")
    if property_file.suffix in PRISM_SUFFIXES and file.suffix not in PRISM_SUFFIXES:
        raise ArgumentError(f"the model comes first: verigym check {property_file} {file}")
    given = parse_constants(constants or "")
    listed = read_properties(property_file, given, asked)
    return listed, {name: value for name, value in given.items() if name not in listed.constants}


def _questions(listed: "PropertyFile | None", asked: list[str]) -> list[_Question]:
    if listed is None:
        for text in filter(os.path.isfile, asked):
            raise ArgumentError(f"{text} is a file; a file of properties follows without -p")
        return [_Question(text) for text in asked] or [_Question(None)]
    return [
        _Question(each.text, each.expression, each.name, each.place) for each in listed.properties
    ]


@contextmanager
def _errors_at(place: "Place | None", text: str | None) -> Iterator[None]:
    """Give an error about a property in a file that place, unless it has a closer one."""
    try:
        yield
    except VeriGymError as error:
        if place is None or str(error).startswith(f"{place.source}:"):
            raise
        from verigym_core.logic.grammar import quoted

        reason = re.sub(rf"^{re.escape(quoted(text or ''))}:\d+:\d+: ", "", str(error))
        raise VeriGymError(f"{place}: {reason}") from error


def _show(result: "Result", name: str | None) -> None:
    typer.echo()
    print_rows([*([("name", name)] if name else []), *result_rows(result)])
    if result.counterexample is not None:
        typer.echo(f"The most probable violation takes {result.counterexample}")


def _fields(result: "Result", name: str | None) -> dict[str, Any]:
    fields = {**({"name": name} if name else {}), **result_fields(result)}
    if (path := result.counterexample) is not None:
        fields["counterexample"] = [step._asdict() for step in path.steps]
    return fields


def _refuse_worst_policy(text: str) -> None:
    """A plain threshold is about all policies, so the one that decides it is the worst."""
    if plain := _PLAIN_THRESHOLD.match(text):
        operator, relation = plain.groups()
        best, worst = ("min", "max") if "<" in relation else ("max", "min")
        raise ArgumentError(
            f"{operator}{relation} asks about all policies, so --save-policy would store the "
            f"worst; write {operator}{best}{relation} for the best, or {operator}{worst}=? for the "
            "worst"
        )


def _save_policy(result: "Result", path: Path) -> None:
    if (save := getattr(result.policy, "save", None)) is None:
        raise UnsupportedError(f"the result of '{result.query}' has no policy to save")
    save(path)
    typer.echo(f"Saved the policy to {path}.", err=True)
