"""The examples in the engine's docstrings run, and give what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import prostate_cad
from support.cohort import create_small_phantom, write_case, write_table

PACKAGE = Path(prostate_cad.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Three synthetic patients, two with cancer."""
    directory = tmp_path_factory.mktemp("examples")
    cases = [write_case(create_small_phantom(n, n < 3), directory / f"case-{n}") for n in (1, 2, 3)]
    return write_table(cases, directory / "cases.csv")


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.csv").write_bytes(table.read_bytes())
    outcome = doctest.testmod(import_module(name), optionflags=doctest.ELLIPSIS)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", [name for name in prostate_cad.__all__ if name != "InputError"])
def test_public_function_documents_parameters_and_example(name):
    text = getattr(prostate_cad, name).__doc__
    assert name in dir(prostate_cad) and "Parameters\n" in text and ">>> " in text
