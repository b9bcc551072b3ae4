"""The `nacre gateway` commands that work on the gateway's own machine, and not through its API."""

import argparse
import io
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nacre._cli import commands, output
from nacre._drivers.native.process import unfit

if TYPE_CHECKING:
    from nacre._gateway.certificates import Authority
    from nacre._gateway.config import Config

_Handler = Callable[[argparse.Namespace, "Config", Path], None]
_UNITS = {"admin": "", "user": "openshell-user"}


def configure(parent: argparse.ArgumentParser) -> None:
    def command(name: str, about: str, handler: _Handler) -> argparse.ArgumentParser:
        parser = commands.command(parent, name, about, partial(_run, handler))
        parser.add_argument("--config", metavar="FILE", help="the gateway's settings, in TOML")
        return parser

    command("serve", "run a gateway in the foreground", _serve)
    about = "make a client certificate for a gateway that runs here"
    add = command("issue-certificate", about, _issue).add_argument
    add("subject", metavar="NAME", help="who it is for")
    add("--out", metavar="DIR", required=True, help="a folder for its three files; - for a tar")
    add("--days", type=commands.number(1, 3650), default=365, help="how long it lasts (365)")
    add("--role", choices=_UNITS, default="admin", help="a user needs memberships (admin)")
    command("print-ca", "print the certificate of the gateway's own CA", _print_ca)
    add = command("backup", "copy the database, while the gateway runs", _backup).add_argument
    add("file", metavar="FILE", help="a new file; - for stdout")
    add = command("restore", "fill a new database from a backup", _restore).add_argument
    add("file", metavar="FILE", help="- for stdin")


def _run(handler: _Handler, args: argparse.Namespace) -> None:
    if reason := unfit():
        raise output.Failure(reason)
    from nacre._api.local import gateway_folder
    from nacre._gateway.config import Config, load_config
    from nacre._gateway.errors import SetupError

    try:
        config = Config(version=1) if args.config is None else load_config(Path(args.config))
        handler(args, config, gateway_folder(os.environ))
    except SetupError as error:
        raise output.Failure(str(error)) from None


def _serve(args: argparse.Namespace, config: "Config", folder: Path) -> None:
    from nacre._gateway.serve import serve
    from nacre._gateway.storage import without_settings

    serve(without_settings(folder) if args.config is None else config, folder)


def _authority(config: "Config", folder: Path) -> "Authority":
    from nacre._gateway.certificates import Authority
    from nacre._gateway.cipher import load_cipher
    from nacre._gateway.storage import chosen

    settings = chosen(config.database, folder)
    if not (settings.key_file or (folder / "gateway.pid").exists()):
        raise output.Failure(f"no gateway has run in {folder}: start it first, as this user")
    return Authority(load_cipher(settings, folder), "tcp")


def _print_ca(_: argparse.Namespace, config: "Config", folder: Path) -> None:
    print(_authority(config, folder).certificate.decode(), end="")


def _issue(args: argparse.Namespace, config: "Config", folder: Path) -> None:
    from nacre._gateway.files import write_private
    from nacre._gateway.storage import needed

    if not args.subject.isprintable() or not 0 < len(args.subject.encode()) <= 64:
        args.error("NAME is 1 to 64 bytes of printable text")
    authority, out = _authority(config, folder), Path(args.out)
    if config.oidc or "oidc" in needed(folder):
        output.warn("this gateway uses [oidc], under which a certificate signs nobody in")
    pair = authority.client(args.subject, args.days, _UNITS[args.role])
    files = {"ca.crt": authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}
    if args.out == "-":
        return _print_tar(files)
    if taken := [name for name in files if os.path.lexists(out / name)]:
        raise output.Failure(f"{out / taken[0]} exists: remove it, or name another folder")
    out.mkdir(0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        write_private(out / name, content)
    output.done(f"Wrote {', '.join(files)} to {out}")


def _print_tar(files: dict[str, bytes]) -> None:
    import tarfile

    _not_to_a_terminal()
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(content), 0o600, int(time.time())
            archive.addfile(entry, io.BytesIO(content))


def _backup(args: argparse.Namespace, config: "Config", folder: Path) -> None:
    from nacre._gateway.backups import back_up
    from nacre._gateway.files import private_file
    from nacre._gateway.storage import chosen

    settings, path = chosen(config.database, folder), Path(args.file)
    if args.file == "-":
        _not_to_a_terminal()
        return back_up(settings, folder, sys.stdout.buffer)
    if os.path.lexists(path):
        raise output.Failure(f"{path} exists: remove it, or name another file")
    if not path.parent.is_dir():
        raise output.Failure(f"{path.parent} is not a folder")
    with private_file(path) as file:
        back_up(settings, folder, file)
    output.done(f"Wrote {path}. Restoring it needs the gateway's key, which is not in it")


def _restore(args: argparse.Namespace, config: "Config", folder: Path) -> None:
    from nacre._gateway.backups import restore
    from nacre._gateway.storage import chosen, note_needed

    with sys.stdin.buffer if args.file == "-" else open(args.file, "rb") as file:
        restore(chosen(config.database, folder), folder, file)
    if args.config is not None:
        note_needed(config, folder)
    output.done("Restored the database")


def _not_to_a_terminal() -> None:
    if sys.stdout.isatty():
        raise output.Failure("this is not text: send it to a file or a pipe")
