"""What the manual tells users to import is public, and what is public is documented."""

import ast
import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import verigym

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("packages/*/README.md")]
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PACKAGES = ("core", "envs", "grid", "pomdp", "compat", "rddl")
SUBMODULES = {"verigym.environments", "verigym.pictures", "verigym.shielding"}


def examples():
    for page in sorted(PAGES):
        for kind, text in BLOCK.findall(page.read_text(encoding="utf-8")):
            if kind == "pycon":
                text = "".join(each.source for each in doctest.DocTestParser().get_examples(text))
            yield page, text
    for script in sorted(ROOT.glob("docs/examples/*.py")):
        yield script, script.read_text(encoding="utf-8")


IMPORTS = [
    (page.relative_to(ROOT), node.module, alias.name)
    for page, text in examples()
    for node in ast.walk(ast.parse(text))
    if isinstance(node, ast.ImportFrom) and node.module.startswith("verigym")
    for alias in node.names
]
PUBLIC_MODULES = {
    *(f"verigym_{name}" for name in PACKAGES),
    *SUBMODULES,
    *(f"verigym.environments.{name}" for name in verigym.environments.__all__),
    *(module for _, module, _ in IMPORTS),
}


def test_the_manual_imports_public_names_only():
    assert len(IMPORTS) > 50
    private = [
        f"{page}: {module}.{name}"
        for page, module, name in IMPORTS
        if name not in getattr(import_module(module), "__all__", ())
        and f"{module}.{name}" not in SUBMODULES
    ]
    assert private == []


def has_docstring(thing):
    """One of its own: not that of a base class, nor the signature that a dataclass makes up."""
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    return bool(text) and not text.startswith(f"{thing.__name__}(")


@pytest.mark.parametrize("name", sorted(PUBLIC_MODULES))
def test_every_public_name_has_a_docstring(name):
    module = import_module(name)
    things = [module, *(getattr(module, each) for each in getattr(module, "__all__", ()))]
    described = [each for each in things if callable(each) or inspect.ismodule(each)]
    assert [each.__name__ for each in described if not has_docstring(each)] == []
