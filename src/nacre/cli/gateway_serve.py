"""`nacre gateway serve` and `issue-certificate`, which work on the gateway's own machine."""

import argparse
import os
import sys
from pathlib import Path

from nacre.cli import commands, output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="TOML; without it, only the Unix socket")
    commands.handle(parser, _serve)


def configure_certificate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", metavar="NAME", help="who it is for")
    parser.add_argument("--out", metavar="DIR", required=True, help="a folder for its three files")
    parser.add_argument(
        "--days", type=commands.number(1, 3650), default=365, help="how long it lasts (365)"
    )
    commands.handle(parser, _issue)


def _serve(args: argparse.Namespace) -> None:
    if sys.platform != "linux":
        raise output.Failure("a gateway on anything but Linux is not supported")
    from nacre.api.local import gateway_folder
    from nacre.gateway.config import Config, load_config
    from nacre.gateway.errors import SetupError
    from nacre.gateway.serve import serve

    try:
        config = Config(version=1) if args.config is None else load_config(Path(args.config))
        serve(config, gateway_folder(os.environ))
    except SetupError as error:
        raise output.Failure(str(error)) from None


def _issue(args: argparse.Namespace) -> None:
    from nacre.api.local import gateway_folder
    from nacre.gateway.certificates import Authority
    from nacre.gateway.cipher import load_cipher
    from nacre.gateway.errors import SetupError
    from nacre.gateway.files import write_private
    from nacre.gateway.storage import chosen

    if not args.subject.isprintable() or not 0 < len(args.subject.encode()) <= 64:
        args.error("NAME is 1 to 64 bytes of printable text")
    folder, out = gateway_folder(os.environ), Path(args.out)
    if not (folder / "gateway.db").exists():
        raise output.Failure(f"no gateway has run in {folder}: start it first, as this user")
    try:
        authority = Authority(load_cipher(chosen(None, folder), folder), "tcp")
    except SetupError as error:
        raise output.Failure(str(error)) from None
    pair = authority.client(args.subject, args.days)
    files = {"ca.crt": authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}
    if taken := [name for name in files if os.path.lexists(out / name)]:
        raise output.Failure(f"{out / taken[0]} exists: remove it, or name another folder")
    out.mkdir(0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        write_private(out / name, content)
    output.done(f"Wrote {', '.join(files)} to {out}")
