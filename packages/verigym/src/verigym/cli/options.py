"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from verigym_core.errors import ArgumentError

ModelFile = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="A model: .prism .pm .nm .umb .drn .jani .pomdp or .rddl."),
]
Constants = Annotated[
    list[str] | None,
    typer.Option(
        "--constants", "-c", metavar="N=3,p=0.5", help="Values of undefined constants. May repeat."
    ),
]
MaxStates = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Refuse a model with more states.")
]
Instance = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The instance of an RDDL domain.")
]
TimeLimit = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Stop solving then, and print the bounds so far."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def constants_text(constants: list[str] | None) -> str | None:
    """All `-c` options as one text, which `load` takes."""
    return ",".join(constants) if constants else None


def check_target(target: Path | None, *inputs: Path | None) -> None:
    """Before the work, refuse a result's file that cannot be written, or that the command reads."""
    if target is None:
        return
    if target.is_dir() or not target.parent.is_dir():
        raise ArgumentError(f"cannot write {target}: it must be a file in a folder that exists")
    for file in inputs:
        if file is not None and file.exists() and target.exists() and target.samefile(file):
            raise ArgumentError(f"{target} is an input; give the result another name")
