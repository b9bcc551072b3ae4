"""The `nacre gateway` commands that keep the list of gateways, and sign in to them."""

import argparse
import os
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nacre._cli import commands, output, registrations
from nacre._sdk import registry


def configure(parser: argparse.ArgumentParser) -> None:
    add = commands.command(parser, "add", "register a gateway, and make it the active one", _add)
    add.add_argument("endpoint", metavar="URL", help="https://HOST[:PORT]")
    add.add_argument("--name", help="default: its host name")
    about = "take ca.crt, tls.crt and tls.key from here"
    add.add_argument("--certificates", metavar="DIR", help=about)
    place = add.add_mutually_exclusive_group()
    place.add_argument("--local", action="store_true", help="it runs on this machine")
    place.add_argument("--remote", metavar="USER@HOST", help="a note of where it runs")
    add.add_argument("--ca", metavar="FILE", help="trust this CA for it, and not the system's")
    add.add_argument("--oidc-issuer", metavar="URL", help="sign in at this identity provider")
    add.add_argument("--oidc-client-id", metavar="ID", help="default: openshell-cli")
    add.add_argument("--oidc-audience", metavar="NAME", help="for a provider that must be told")
    add.add_argument("--oidc-scopes", metavar="'A B'", help="default: profile offline_access")
    for name, about, run in (
        ("login", "sign in to a gateway that uses OIDC", _login),
        ("logout", "sign out of it", _logout),
    ):
        command = commands.command(parser, name, about, run)
        command.add_argument("name", nargs="?", metavar="GATEWAY", help="default: the active one")

    select = commands.command(parser, "select", "choose the active gateway", _select)
    select.add_argument("name", nargs="?", metavar="GATEWAY", help="default: ask")
    commands.add_output(commands.command(parser, "list", "list registered gateways", _list))
    remove = commands.command(parser, "remove", "forget a gateway and its credentials", _remove)
    remove.add_argument("name", nargs="?", metavar="GATEWAY", help="default: the active one")


def _add(args: argparse.Namespace) -> None:
    endpoint = args.endpoint if "://" in args.endpoint else f"https://{args.endpoint}"
    endpoint = f"https://{registry.address(endpoint)}"
    name = args.name if args.name is not None else (urlsplit(endpoint).hostname or "")
    folder = registry.registration_folder(os.environ, name)
    if name in registry.registered_names(os.environ):
        raise output.Failure(f"there is a gateway named '{name}' already: choose another --name")
    source = args.certificates or (args.local and registry.variable(os.environ, "LOCAL_TLS_DIR"))
    placed = all((folder / "mtls" / file).exists() for file in registry.MTLS_FILES)
    oidc, fresh = _oidc(args), not folder.exists()
    if not (oidc or source or placed or args.local or args.remote):
        raise output.Failure(
            "an edge proxy's login is not supported: add --oidc-issuer URL or --certificates DIR\n"
            "on the gateway's machine, `nacre gateway issue-certificate NAME --out DIR` makes them"
        )
    certificates = registrations.read_certificates(Path(source)) if source else {}
    if args.ca is not None:
        certificates["ca.crt"] = registrations.read_pem(Path(args.ca))
    more = oidc | ({"remote_host": args.remote} if args.remote else {})
    registrations.register(folder, endpoint, certificates, {"is_remote": not args.local} | more)
    if oidc:
        try:
            _login(argparse.Namespace(name=name))
        except BaseException:  # so that the command can be corrected and run again
            shutil.rmtree(folder) if fresh else (folder / "metadata.json").unlink()
            raise
    registrations.activate(registry.config_folder(os.environ), name)
    output.done(f"Gateway '{name}' added and set as active")
    if not (oidc or source or placed):
        output.warn(f"it needs ca.crt, tls.crt and tls.key in {folder / 'mtls'}")


def _oidc(args: argparse.Namespace) -> dict[str, str]:
    """What `metadata.json` says of it."""
    given = {key: v for key, v in vars(args).items() if key.startswith("oidc_") and v is not None}
    if not given:
        return {}
    from nacre._api.oauth import DEFAULT_CLIENT, is_https

    if not is_https(args.oidc_issuer or ""):
        args.error("signing in needs --oidc-issuer, with an https:// URL")
    return {"auth_mode": "oidc", "oidc_client_id": DEFAULT_CLIENT} | given


def _login(args: argparse.Namespace) -> None:
    from nacre._cli.login import login

    login(target_of(args))


def _logout(args: argparse.Namespace) -> None:
    from nacre._cli.login import logout

    logout(target_of(args))


def target_of(args: argparse.Namespace) -> registry.Target:
    if args.name is not None:
        return registry.registered(os.environ, args.name)
    named = getattr(args, "gateway", None), getattr(args, "gateway_endpoint", None)
    return registry.find_target(os.environ, *named)


def _select(args: argparse.Namespace) -> None:
    name = args.name
    if name is None:
        _show(_registered())
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            return output.note("To choose one: nacre gateway select GATEWAY")
        print("Gateway: ", end="", flush=True)
        if not (name := sys.stdin.readline().strip()):
            return
    registry.registered(os.environ, name)
    registrations.activate(registry.config_folder(os.environ), name)
    output.done(f"Active gateway set to '{name}'")
    if (named := registry.variable(os.environ, "GATEWAY")) and named != name:
        output.warn(f"NACRE_GATEWAY or OPENSHELL_GATEWAY names '{named}', and that comes first")


def _chosen(args: argparse.Namespace) -> str:
    named = getattr(args, "gateway", None) or registry.variable(os.environ, "GATEWAY")
    return named or registry.active_name(os.environ)


def _registered(args: argparse.Namespace | None = None) -> list[dict[str, Any]]:
    """A damaged registration is listed too, so that it can be found and removed."""
    found, active = [], _chosen(args or argparse.Namespace())
    for name in registry.registered_names(os.environ):
        stored = registrations.metadata(registry.config_folder(os.environ) / "gateways" / name)
        if built_in := name == registry.LOCAL:
            stored = {"gateway_endpoint": registry.registered(os.environ, name).endpoint}
        found.append(
            {
                "name": name,
                "endpoint": stored.get("gateway_endpoint"),
                "type": "remote" if stored.get("is_remote") else "local",
                "source": "built-in" if built_in else "user",
                "auth": "unix" if built_in else stored.get("auth_mode", "mtls"),
                "remote_host": stored.get("remote_host"),
                "active": name == active,
            }
        )
    return found


def _list(args: argparse.Namespace) -> None:
    if not output.structured(args.output, found := _registered(args)):
        _show(found)


def _show(found: list[dict[str, Any]]) -> None:
    columns = {key.upper(): key for key in ("endpoint", "type", "source", "auth")}
    if any(each["remote_host"] for each in found):
        columns["REMOTE"] = "remote_host"
    rows = [
        [("* " if each["active"] else "  ") + each["name"]]
        + [each[key] or "-" for key in columns.values()]
        for each in found
    ]
    output.table(["  NAME", *columns], rows)


def _remove(args: argparse.Namespace) -> None:
    name = _chosen(args) if args.name is None else args.name
    folder = registry.registration_folder(os.environ, name)
    if name == registry.LOCAL:
        raise output.Failure("the local gateway is built in: `nacre gateway stop` ends it")
    if name not in registry.registered_names(os.environ):
        raise output.Failure(f"no gateway is registered as '{name}'")
    if registry.active_name(os.environ) == name:
        registrations.activate(registry.config_folder(os.environ), registry.LOCAL)
    folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    output.done(f"Gateway registration '{name}' removed")
