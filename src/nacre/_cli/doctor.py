"""`nacre doctor`."""

import argparse
import os
import sys

from nacre import __version__
from nacre._audit.text import printable
from nacre._cli import failures
from nacre._loading import COMPILED


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apparmor-profile",
        action="store_true",
        help="print the AppArmor profile for this installation, and check nothing",
    )
    parser.add_argument("check", nargs="?", choices=["check"], help=argparse.SUPPRESS)
    parser.set_defaults(handler=_doctor)


def _doctor(args: argparse.Namespace) -> int:
    if args.apparmor_profile:
        from nacre._drivers.native.diagnose import apparmor_profile

        print(apparmor_profile(), end="")
        return 0
    system = os.uname()
    print(f"nacre {__version__} on {system.sysname} {system.release} ({system.machine})")
    print(f"Python {sys.version.split()[0]}, {'with' if COMPILED else 'with no'} compiled modules")
    try:
        failures.require_fit_python()
        healthy = _list_findings()
    except failures.EXPECTED as error:
        _show("FAIL", failures.describe(error))
        healthy = False
    print("Sandboxes work here." if healthy else "Sandboxes do not work here.")
    return 0 if healthy else 1


def _list_findings() -> bool:
    from nacre._drivers.native.process import Launcher
    from nacre._runner.doctor import examine

    launcher, healthy = Launcher(), True
    try:
        for state, text in examine(launcher, os.environ):
            _show(state, text)
            healthy = healthy and state != "FAIL"
    finally:
        launcher.stop()
    _list_other_drivers()
    return healthy


def _list_other_drivers() -> None:
    """Nobody needs them all, so what one lacks fails nothing."""
    from nacre._drivers.table import DRIVERS, check

    for driver in DRIVERS:
        for state, text in check(driver, os.environ):
            flag = f"--driver {driver}: "
            _show({"ok": "yes", "FAIL": "no"}.get(state, state), flag + text.removeprefix(flag))
            if state == "FAIL":
                break


def _show(state: str, text: str) -> None:
    print(f"{state:5} " + printable(text).replace("\n", "\n    "))
