"""The `nacre` command: parse, call, print. Imports are most of its start-up time, so each command
loads only what it uses."""

import gc
import os
import sys


def main() -> None:
    try:
        _main()
    except KeyboardInterrupt:  # while it loads; `dispatch` sees to any later one
        sys.exit(130)


def _main() -> None:
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # a closed standard stream must not become one of our own descriptors
    os.close(spare)
    launcher = None
    if sys.argv[1:2] == ["run"]:
        gc.set_threshold(100_000)  # loading leaves no garbage; the supervisor sets this back
        from nacre import _loading

        _loading.shorten()
        from nacre._drivers.native.process import Launcher, unfit

        launcher = None if unfit() else Launcher()  # it loads on another core while we do
        _load_argparse()
    from nacre._cli.dispatch import dispatch

    dispatch(sys.argv[1:], launcher)


def _load_argparse() -> None:
    """Without `gettext`, since there are no translations."""
    if "gettext" not in sys.modules:
        plain = sys.modules["gettext"] = type(sys)("gettext")
        vars(plain).update(gettext=str, ngettext=lambda one, many, n: one if n == 1 else many)
        import argparse  # noqa: F401

        del sys.modules["gettext"]
