"""The public API is documented and importable, and the package has no import cycle."""

import ast
import dataclasses
import graphlib
import inspect
import pickle
import re
from pathlib import Path

import pytest

import gpubound as gb
from gpubound.api.docstrings import compose_docstring

PACKAGE_DIRECTORY = Path(gb.__file__).parent
EXPORTS = [getattr(gb, name) for name in gb.__all__]
FUNCTIONS = list(filter(inspect.isfunction, EXPORTS))
METHODS = [gb.Report.to_html, gb.Report.plot, gb.Sweep.plot]


def get_documented_names(target, section):
    body = inspect.getdoc(target).split(f"{section}\n{'-' * len(section)}\n")[1].split("\n\n")[0]
    entries = re.findall(r"^(\w[\w, ]*?) :", body, re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize("function", FUNCTIONS + METHODS, ids=lambda f: f.__qualname__)
def test_a_docstring_has_every_parameter_and_option(function):
    expected = set(inspect.signature(function).parameters) - {"self"}
    if "options" in expected:
        expected = expected - {"options"} | gb.Options.__optional_keys__
    assert get_documented_names(function, "Parameters") == expected
    assert "\nReturns\n-------\n" in function.__doc__
    assert "\nRaises\n------\n" in function.__doc__


@pytest.mark.parametrize("result_class", list(filter(dataclasses.is_dataclass, EXPORTS)))
def test_a_result_class_documents_every_field(result_class):
    names = {field.name for field in dataclasses.fields(result_class) if field.name[0] != "_"}
    assert names <= get_documented_names(result_class, "Attributes")


def test_composing_accepts_a_stripped_docstring():
    namespace = {}
    exec(compile("def function(): '$options'", "<test>", "exec", optimize=2), namespace)  # as -OO
    assert compose_docstring(namespace["function"]).__doc__ is None


def test_results_survive_pickling():
    X, labels = [[0], [1], [2], [10], [11], [12]], list("aaabbb")
    for result in (
        gb.evaluate(X, labels),
        gb.sweep(X, {"good": labels, "bad": list("ababab")}),
        gb.improve(X, labels),
        gb.estimate(X, labels, sample_size=6),
        gb.batch_silhouette(X, labels, [0, 1, 1] * 2),
    ):
        copy = pickle.loads(pickle.dumps(result))
        assert type(copy) is getattr(gb, type(result).__name__)
        assert (str(copy), copy.to_dict()) == (str(result), result.to_dict())


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def find_imports(path, modules):
    """Yield the modules that ``path`` imports, also in functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_no_file_is_in_an_import_cycle():
    paths = {get_module_name(path): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
    graph = {name: set(find_imports(path, paths)) for name, path in paths.items()}
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which lists the cycle
