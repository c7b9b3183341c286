"""The public API is documented, and the examples in its docstrings run."""

import dataclasses
import doctest
import importlib
import inspect
import re

import pytest
from helpers import ROOT, long

import oddl_jax
from oddl_jax import parts
from oddl_jax.settings.registry import METHODS

Encoder = inspect.signature(oddl_jax.load_encoder).return_annotation
EXPORTED = {name: getattr(module, name) for module in (oddl_jax, parts) for name in module.__all__}
EXPORTED["Encoder"] = Encoder
INTERNAL_MARK = "# The rest is for the package's own interfaces"
QUICK_EXAMPLES = ("oddl_jax.core.batch", "oddl_jax.encoders.", "oddl_jax.kernels.", "oddl_jax.settings.")


def public_members(cls):
    """The methods and properties that the package defines, inherited ones included."""
    internal = re.findall(r"def (\w+)", inspect.getsource(cls).partition(INTERNAL_MARK)[2])
    internal += dir(cls.__base__) if cls is oddl_jax.Model else []
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_ours = inspect.isfunction(function) and function.__module__.startswith("oddl_jax")
        if is_ours and not name.startswith("_") and name not in internal and name not in fields_of(cls):
            yield name, member if isinstance(member, property) else function


def fields_of(cls):
    if cls is oddl_jax.Model:  # its other fields are internal
        return ["config"]
    if dataclasses.is_dataclass(cls):
        return list(inspect.get_annotations(cls).keys() - {"parent"} - ({"name"} if hasattr(cls, "apply") else set()))
    return list(getattr(cls, "_fields", ()))


def public_api():
    for name, item in EXPORTED.items():
        yield name, item
        if inspect.isclass(item):
            yield from ((f"{name}.{member}", function) for member, function in public_members(item))


PUBLIC = dict(public_api())


def entries(docstring, heading):
    """The names in one section of a Google-style docstring."""
    section = re.search(rf"^{heading}:\n((?: .*\n?)+)", docstring, re.MULTILINE)
    return re.findall(r"^  \**(\w+): \S", section[1], re.MULTILINE) if section else []


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_its_arguments_and_result(name):
    item = PUBLIC[name]
    assert item.__doc__, "it has no docstring of its own"
    docstring = inspect.cleandoc(item.__doc__)
    if same := re.match(r"As `([\w.]+)`", docstring):
        assert [*map(str.lower, parameters(item))] == [*map(str.lower, parameters(PUBLIC[same[1]]))]
    elif inspect.isfunction(item):
        assert entries(docstring, "Args") == parameters(item)
        assert ("\nReturns:\n" in docstring) == (inspect.signature(item).return_annotation is not None)
    elif inspect.isclass(item) and fields_of(item):
        assert sorted(entries(docstring, "Attributes")) == sorted(fields_of(item))
    elif inspect.isclass(item) and item not in (oddl_jax.OddlError, Encoder):  # users construct neither
        assert entries(docstring, "Args") == parameters(item.__init__)


def examples():
    for path in sorted((ROOT / "oddl_jax").rglob("*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            yield from (test for test in doctest.DocTestFinder().find(importlib.import_module(module)) if test.examples)


EXAMPLES = {test.name: test for test in examples()}


@pytest.mark.parametrize("name", [name if name.startswith(QUICK_EXAMPLES) else long(name) for name in EXAMPLES])
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registered = set(METHODS)
    report = []
    try:
        outcome = doctest.DocTestRunner(verbose=False).run(EXAMPLES[name], out=report.append, clear_globs=False)
    finally:
        for method in set(METHODS) - registered:
            del METHODS[method]
    assert not outcome.failed, "".join(report)


def test_the_main_names_have_examples():
    main = """train load get_config Model OnlineClassifier DriftClassifier DriftRegressor register_method
        mixture_learner replay_learner scan_learner make_batches reservoir_update stack map_stack stacked_elbo
        solve_analogies"""
    assert set(main.split()) <= {name.rpartition(".")[2] for name in EXAMPLES}
