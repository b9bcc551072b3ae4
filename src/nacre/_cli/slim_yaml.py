"""PyYAML's binding to libyaml, with the rest of PyYAML left until it is used.

The package takes longer to import than a sandbox takes to build, and a policy is read with the
binding's events alone. The binding asks for its siblings only to keep their classes for later.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable


class _Sibling:
    def __init__(self, name: str) -> None:
        self._name = f"yaml.{name}"

    def __getattr__(self, name: str) -> Callable[..., object]:
        return lambda *arguments: getattr(importlib.import_module(self._name), name)(*arguments)


def load() -> None:
    """Afterwards `yaml` works as ever: any name that is not there yet loads the whole package."""
    spec = importlib.util.find_spec("yaml")
    if "yaml" in sys.modules or spec is None:
        return
    package = sys.modules["yaml"] = importlib.util.module_from_spec(spec)

    def complete(name: str) -> object:
        del package.__getattr__
        assert spec.loader
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = _Sibling
    for name in ("events", "nodes", "_yaml"):  # it also compares classes with those of these two
        importlib.import_module(f"yaml.{name}")
    vars(package)["__getattr__"] = complete
