"""`nacre profile`."""

import argparse
import os
from typing import Any

from nacre._api import pb
from nacre._cli import client, commands, output, shapes
from nacre._cli.parser import Once
from nacre._sdk.connection import Connection

_CATEGORY = "PROVIDER_PROFILE_CATEGORY_"
_SUFFIXES = (".yaml", ".yml", ".json")


def configure(parent: argparse.ArgumentParser) -> None:
    add_list(parent, "list").add_argument("--type", choices=("provider",), help="the only type")

    describe = _command(parent, "describe", "show a profile's credentials and hosts", _describe)
    describe.add_argument("id", metavar="PROFILE")
    commands.add_output(describe)

    export = _command(parent, "export", "print a profile, to edit it", _export)
    export.add_argument("id", metavar="PROFILE")
    commands.add_output(export, "yaml", "json")

    for name, about, handler in (
        ("import", "store new profiles: all of them, or none", _import),
        ("lint", "check profiles, and store nothing", _lint),
    ):
        source = _command(parent, name, about, handler).add_mutually_exclusive_group(required=True)
        source.add_argument("-f", "--file", action=Once, metavar="FILE", help="YAML or JSON")
        about = "every .yaml, .yml and .json file directly in it"
        source.add_argument("--from", dest="folder", action=Once, metavar="DIR", help=about)
        source.add_argument("--url", action=Once, help="of one profile")

    update = _command(parent, "update", "replace a profile, in every sandbox", _update)
    update.add_argument("id", metavar="PROFILE")
    about = "an edited export"
    update.add_argument("-f", "--file", required=True, action=Once, metavar="FILE", help=about)

    delete = _command(parent, "delete", "delete imported profiles", _delete)
    delete.add_argument("ids", nargs="+", metavar="PROFILE")


def add_list(parent: argparse.ArgumentParser, name: str) -> argparse.ArgumentParser:
    parser = _command(parent, name, "list profiles, built in and imported", _list)
    commands.add_output(parser)
    return parser


def _command(
    parent: argparse.ArgumentParser, name: str, about: str, handler: commands.Handler
) -> argparse.ArgumentParser:
    parser = commands.command(parent, name, about, handler)
    about = "those that every workspace sees"
    parser.add_argument("--global", dest="everywhere", action="store_true", help=about)
    return parser


def _connect(args: argparse.Namespace) -> tuple[Connection, pb.WorkspaceSelector]:
    connection = client.connect(args)
    return connection, pb.WorkspaceSelector() if args.everywhere else connection.scope


def _list(args: argparse.Namespace) -> None:
    from nacre._sdk.client import pages

    connection, scope = _connect(args)
    request = pb.ListProviderProfilesRequest(workspace_scope=scope, page_size=1000)
    found = [
        p for page in pages(connection.rpc.ListProviderProfiles, request) for p in page.profiles
    ]
    if args.output != "table":
        output.structured(args.output, [_document(connection, scope, each) for each in found])
        return
    rows = [
        (p.id, _category(p), p.source, p.scope, len(p.endpoints), p.display_name) for p in found
    ]
    output.table(("ID", "CATEGORY", "SOURCE", "SCOPE", "ENDPOINTS", "NAME"), rows)


def _category(profile: pb.ProviderProfile) -> str:
    return shapes.word(pb.ProviderProfileCategory, profile.category, _CATEGORY)


def _fetch(args: argparse.Namespace) -> dict[str, Any]:
    connection, scope = _connect(args)
    request = pb.GetProviderProfileRequest(id=args.id, workspace_scope=scope)
    return _document(connection, scope, connection.rpc.GetProviderProfile(request).profile)


def _document(
    connection: Connection, scope: pb.WorkspaceSelector, listed: pb.ProviderProfile
) -> dict[str, Any]:
    """From the text, since the message has no place for the `nacre` blocks."""
    from nacre._policy.document import Node, parse_document

    def plain(node: Node) -> Any:
        if isinstance(node.value, dict):
            return {key: plain(item) for key, item in node.value.items()}
        return list(map(plain, node.value)) if isinstance(node.value, list) else node.value

    request = pb.GetProfileTextRequest(id=listed.id, workspace_scope=scope)
    reply = connection.rpc.GetProfileText(request)
    fields: dict[str, Any] = plain(parse_document(reply.profile.text, reply.profile.source))
    if listed.binaries:
        fields["binaries"] = [binary.path for binary in listed.binaries]
    place = {"source": listed.source, "scope": listed.scope}
    return fields | {"resource_version": reply.resource_version} | place


def _export(args: argparse.Namespace) -> None:
    output.structured(args.output, _fetch(args))


def _describe(args: argparse.Namespace) -> None:
    from nacre._policy.flow import flow
    from nacre._providers.load import parse_profile

    fields = _fetch(args)
    if output.structured(args.output, fields):
        return
    profile, _ = parse_profile(flow(fields), args.id)
    lines = [
        ("Id", profile.id),
        ("Name", profile.display_name),
        ("Description", profile.description),
        ("Category", profile.category),
        ("Source", f"{fields['source']} ({fields['scope']})"),
        ("Resource version", fields["resource_version"] or None),
    ]
    for item in profile.credentials:
        about = ["required" if item.required else "optional", item.auth_style]
        about += [(item.refresh or {}).get("strategy", "")]
        variables = " or ".join(item.env_vars) or item.name
        lines.append(("Credential", f"{variables} ({', '.join(filter(None, about))})"))
    for place in profile.endpoints:
        about = [
            place.protocol or "not inspected",
            place.access,
            place.protocol and place.enforcement,
        ]
        about += [f"{len(place.rules)} rules" if place.rules else ""]
        where = f"{place.host}:{','.join(map(str, place.ports))}{place.path}"
        lines.append(("Endpoint", f"{where} ({', '.join(filter(None, about))})"))
    lines.append(("Binaries", ", ".join(binary.path for binary in profile.binaries)))
    lines.append(("Settings", ", ".join(profile.setup.config)))
    output.say("Profile:")
    output.fields(lines, "  ")


def _documents(args: argparse.Namespace) -> list[pb.Document]:
    from nacre._policy.document import read_text

    if getattr(args, "url", None) is not None:
        return [_download(args.url)]
    paths = [args.file]
    if args.file is None:
        names = [name for name in os.listdir(args.folder) if name.lower().endswith(_SUFFIXES)]
        paths = [os.path.join(args.folder, name) for name in sorted(names)]
        if not (paths := [path for path in paths if not os.path.isdir(path)]):
            raise output.Failure(f"{args.folder} holds no .yaml, .yml or .json file")
    return [pb.Document(text=read_text(path), source=path) for path in paths]


def _download(url: str) -> pb.Document:
    from nacre._providers import web

    source = url.partition("?")[0]  # a query may hold a token
    try:
        status, body = web.exchange(url.partition("#")[0])
        if status != 200:
            raise output.Failure(f"{source} answered {status}")
        return pb.Document(text=body.decode("utf-8-sig"), source=source)
    except web.WebError as error:
        raise output.Failure(f"--url: {error}") from None
    except UnicodeDecodeError:
        raise output.Failure(f"{source} is not UTF-8 text") from None


def _put(args: argparse.Namespace, done: str, replace: str = "", dry_run: bool = False) -> None:
    documents = _documents(args)
    connection, scope = _connect(args)
    reply = connection.rpc.PutProfiles(
        pb.PutProfilesRequest(
            workspace_scope=scope, profiles=documents, replace=replace, dry_run=dry_run
        )
    )
    for warning in reply.warnings:
        output.note(warning)
    for profile_id in reply.ids:
        output.done(done.format(profile_id))


def _import(args: argparse.Namespace) -> None:
    _put(args, "Imported profile {}")


def _lint(args: argparse.Namespace) -> None:
    _put(args, "Profile {} is valid", dry_run=True)


def _update(args: argparse.Namespace) -> None:
    if not args.id:
        args.error("the profile's id is empty")
    _put(args, "Updated profile {}", replace=args.id)


def _delete(args: argparse.Namespace) -> int:
    connection, scope = _connect(args)
    request = pb.DeleteProviderProfileRequest(workspace_scope=scope, allow_missing=True)

    def delete(profile_id: str) -> int:
        request.id = profile_id
        return connection.rpc.DeleteProviderProfile(request).outcome

    return client.delete_each("profile", args.ids, delete)
