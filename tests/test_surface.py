"""The public surface is the list in `surface.txt`, from which nothing released may go.

To add to it on purpose: `.venv/bin/python tests/test_surface.py >tests/surface.txt`.
"""

import argparse
import importlib
import inspect
import pkgutil
from pathlib import Path

import nacre
from nacre._api.methods import METHODS
from nacre._cli import dispatch

PUBLIC = ["nacre.middleware", "nacre.sdk"]
MADE_BY_USERS = ("Client", "Credentials", "Error", "Sandbox")  # the SDK's others come from calls


def signature(function):
    full = inspect.signature(function)
    shown = [
        each.replace(
            annotation=each.empty, default=each.default if each.default is each.empty else ...
        )
        for each in full.parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(shown)).replace("Ellipsis", "")


def python_names():
    for module in map(importlib.import_module, PUBLIC):
        for name in module.__all__:
            kind = getattr(module, name)
            made = module.__name__ == "nacre.middleware" or name.endswith(MADE_BY_USERS)
            yield f"{module.__name__}.{name}{signature(kind.__init__) if made else ''}"
            ours = [base for base in kind.__mro__ if base.__module__.startswith("nacre.")]
            members = {each for base in ours for each in (*vars(base), *base.__annotations__)}
            for member in sorted(each for each in members if not each.startswith("_")):
                value = getattr(kind, member, None)
                yield f"  .{member}{signature(value) if inspect.isroutine(value) else ''}"


def commands(words, parser, inherited=frozenset()):
    flags = {flag for action in parser._actions for flag in action.option_strings}
    yield " ".join([words, *sorted(flags - inherited)])
    for action in parser._actions:
        for name, child in action.choices.items() if action.nargs == argparse.PARSER else ():
            if child.add_help:  # the others say "not supported"
                yield from commands(f"{words} {name}", child, inherited | flags)


def surface():
    yield from python_names()
    yield from commands("nacre", top := dispatch.build_top())
    shared = {flag for action in top._actions for flag in action.option_strings}
    for name in dispatch.COMMANDS:
        yield from commands(f"nacre {name}", dispatch.build(name), shared)
    yield from sorted(method.path for method in METHODS.values())


def test_the_surface_is_the_one_that_is_listed():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_every_other_module_is_private():
    found = [module.name for module in pkgutil.walk_packages(nacre.__path__, "nacre.")]
    assert [name for name in found if "._" not in name] == PUBLIC


if __name__ == "__main__":
    print(*surface(), sep="\n")
