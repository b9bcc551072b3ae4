"""The modules that can be compiled mean the same when they are."""

import gc
import importlib
import pkgutil
import sys

import pytest

import hatch_build
import nacre
from nacre._loading import COMPILED
from nacre._supervisor.http1.reader import ReplyReader, RequestReader

MODULES = {f"nacre.{name}".replace("/", ".") for name in hatch_build.COMPILED.split()}


def test_all_of_them_are_compiled_or_none():
    files = [importlib.import_module(name).__file__ for name in MODULES]
    assert {file.endswith(".so") for file in files} == {COMPILED}


def test_none_has_a_cached_property():
    """mypyc makes it a plain one, which works its value out each time."""
    assert not [n for n in MODULES if "cached_property" in vars(importlib.import_module(n))]


def test_no_class_extends_one_across_the_line():
    """mypyc refuses one way, and the other way it loses the values in the class's body."""
    for package in ("_audit", "_policy", "_providers", "_supervisor"):
        for found in pkgutil.walk_packages([f"{nacre.__path__[0]}/{package}"], f"nacre.{package}."):
            importlib.import_module(found.name)
    ours = [module for name, module in sys.modules.items() if name.startswith("nacre.")]
    pairs = {
        (value, base)
        for module in ours
        for value in vars(module).values()
        if isinstance(value, type)
        for base in value.__bases__
        if base.__module__.startswith("nacre.") and base.__module__ != "nacre._hints"
    }
    assert any(base.__module__ in MODULES for _, base in pairs)
    assert not [p for p in pairs if (p[0].__module__ in MODULES) != (p[1].__module__ in MODULES)]
    for value, base in (pair for pair in pairs if pair[1].__module__ in MODULES and not COMPILED):
        again = value.__annotations__.keys() & base.__annotations__.keys()
        assert not again, "the collector would count what these hold twice"


@pytest.mark.parametrize("kind", [RequestReader, ReplyReader])
def test_a_reader_and_its_parser_are_freed(kind):
    def count():
        gc.collect()
        return sum(type(each) is kind for each in gc.get_objects())

    before, reader = count(), kind()
    assert count() == before + 1
    del reader
    assert count() == before
