"""`nacre provider`."""

import argparse
import os
from collections.abc import Iterable
from typing import Any

from nacre._api import pb
from nacre._cli import client, commands, output, profile, provider_refresh, sandbox_provider, shapes
from nacre._cli.parser import Parser, refuse_flags
from nacre._sdk.connection import Connection


def configure(parser: Parser) -> None:
    parser.near_secrets = True
    create = commands.command(parser, "create", "store credentials for a profile", _create)
    add = create.add_argument
    add("--name", required=True, help="what sandboxes call it")
    add("--type", required=True, metavar="PROFILE", help="one of `nacre profile list`")
    source = _add_values(create)
    about = "renew a token from gcloud's application default credentials"
    source.add_argument("--from-gcloud-adc", action="store_true", help=about)
    about = "store none yet: `nacre provider refresh configure` gets them"
    source.add_argument("--runtime-credentials", action="store_true", help=about)
    add("--global-profile", action="store_true", help="use the profile imported with --global")

    get = commands.command(parser, "get", "show a provider, without its values", _get)
    get.add_argument("name", metavar="PROVIDER")
    commands.add_output(get)

    listing = commands.command(parser, "list", "list providers", _list)
    commands.add_page(listing)
    listing.add_argument("--all-workspaces", action="store_true", help="in every workspace")
    form = listing.add_mutually_exclusive_group()
    form.add_argument("--names", action="store_true", help="print only names")
    commands.add_output(form)

    update = commands.command(parser, "update", "change a provider, in every sandbox", _update)
    update.add_argument("name", metavar="PROVIDER")
    _add_values(update)
    about = "in RFC 3339 or milliseconds since 1970; 0 clears it"
    commands.add_repeatable(update, "--credential-expires-at", "KEY=TIME", about)
    commands.add_wait(update)

    delete = commands.command(parser, "delete", "delete providers", _delete)
    delete.add_argument("names", nargs="+", metavar="PROVIDER")

    provider_refresh.configure(commands.group(parser, "refresh", "let the gateway renew a token"))
    profile.configure(commands.group(parser, "profile", "the same as `nacre profile`"))
    profile.add_list(parser, "list-profiles")


def _add_values(parser: argparse.ArgumentParser) -> argparse._MutuallyExclusiveGroup:
    commands.add_repeatable(parser, "--config", "KEY=VALUE", "a setting that is not a secret")
    refuse_flags(parser, "--from-oidc-token")
    source = parser.add_mutually_exclusive_group()
    about = "a secret; a bare KEY is read from your environment"
    commands.add_repeatable(source, "--credential", "KEY[=VALUE]", about)
    about = "take what the profile finds in your environment, or use your login"
    source.add_argument("--from-existing", action="store_true", help=about)
    return source


def _create(args: argparse.Namespace) -> None:
    from nacre._cli import provider_local

    credentials, config = _credentials(args.credential), commands.pairs("--config", args.config)
    connection = client.connect(args)
    scope = pb.WorkspaceSelector() if args.global_profile else connection.scope
    kind = provider_local.fetch_profile(connection, args.type, scope)
    if args.global_profile and kind.builtin:
        raise output.Failure(f"no profile '{args.type}' has been imported with --global")
    renewal = provider_refresh.from_gcloud(kind, args.name) if args.from_gcloud_adc else None
    if args.from_existing:
        found = provider_local.discover(connection, kind, config).required()
        credentials, config = found.credentials, found.config
    provider = pb.Provider(
        metadata=pb.ObjectMeta(name=args.name),
        type=args.type,
        credentials=credentials,
        config=config,
        profile_workspace=scope.workspace,
    )
    rpc, here = connection.rpc, connection.scope
    rpc.CreateProvider(pb.CreateProviderRequest(provider=provider, workspace_scope=here))
    if renewal:
        try:
            if error := provider_refresh.begin(connection, renewal).last_error:
                raise output.Failure(f"gcloud's credentials gave no token: {error}")
        except Exception:
            rpc.DeleteProvider(pb.DeleteProviderRequest(name=args.name, workspace_scope=here))
            raise
    provider_local.warn_of_unused(kind, config)
    output.done(f"Created provider {args.name}")
    if not (credentials or renewal) and any(item.refresh for item in kind.credentials):
        output.note(f"It has no credential yet: see `nacre provider refresh configure {args.name}`")


def _update(args: argparse.Namespace) -> int:
    from nacre._cli import provider_local

    if not (args.credential or args.from_existing or args.config or args.credential_expires_at):
        args.error("give --credential, --from-existing, --config or --credential-expires-at")
    credentials, config = _credentials(args.credential), commands.pairs("--config", args.config)
    times = commands.pairs("--credential-expires-at", args.credential_expires_at)
    stamps = {key: provider_refresh.moment(text) for key, text in times.items()}
    connection = client.connect(args)
    if args.from_existing or config:
        stored = _stored(connection, args.name)
        scope = connection.scope if stored.profile_workspace else pb.WorkspaceSelector()
        kind = provider_local.fetch_profile(connection, stored.type, scope)
        provider_local.warn_of_unused(kind, config)
    if args.from_existing:
        found = provider_local.discover(connection, kind, config).required()
        # An agent has one way in, and a key that stayed would come before the new one.
        credentials = dict.fromkeys(stored.credentials if kind.setup.sign_in else (), "")
        credentials, config = credentials | found.credentials, found.config
    reply = connection.rpc.UpdateProvider(
        pb.UpdateProviderRequest(
            provider=pb.Provider(
                metadata=pb.ObjectMeta(name=args.name), credentials=credentials, config=config
            ),
            credential_expiration_times={key: stamp for key, stamp in stamps.items() if stamp},
            clear_credential_expiration_keys=[key for key, stamp in stamps.items() if not stamp],
            workspace_scope=connection.scope,
        )
    )
    if args.output == "table":
        output.done(f"Updated provider {args.name}")
    return sandbox_provider.report(connection, args, reply.target_receipts)


def _credentials(words: Iterable[str]) -> dict[str, str]:
    from nacre._providers.keys import safe_name

    given: dict[str, str] = {}
    for word in words:
        key, has_value, value = word.partition("=")
        if not has_value and not (value := os.environ.get(key, "")):
            raise output.Failure(
                f"--credential: the variable {safe_name(key)} is not set\n"
                "export it, or write --credential KEY=VALUE"
            )
        if given.setdefault(key, value) != value:
            raise output.Failure(f"--credential: a key {safe_name(key)} is given two values")
    return given


def _stored(connection: Connection, name: str) -> pb.Provider:
    request = pb.GetProviderRequest(name=name, workspace_scope=connection.scope)
    return connection.rpc.GetProvider(request).provider


def _shape(provider: pb.Provider) -> dict[str, Any]:
    times = provider.credential_expiration_times
    return shapes.metadata(provider.metadata) | {
        "type": provider.type,
        "credential_keys": sorted(provider.credentials),
        "config_keys": sorted(provider.config),
        "credential_expires_at_ms": {key: times[key].ToMilliseconds() for key in sorted(times)},
    }


def _get(args: argparse.Namespace) -> None:
    provider = _stored(client.connect(args), args.name)
    shape, times = _shape(provider), provider.credential_expiration_times
    if not output.structured(args.output, shape):
        output.say("Provider:")
        lines = [
            ("Id", shape["id"]),
            ("Name", shape["name"]),
            ("Type", shape["type"]),
            ("Resource version", shape["resource_version"]),
            ("Created", shape["created_at"]),
            ("Labels", shapes.joined(shape["labels"])),
            ("Credential keys", ", ".join(shape["credential_keys"]) or "<none>"),
            ("Config keys", ", ".join(shape["config_keys"]) or "<none>"),
            ("Expires", shapes.joined({key: output.when(times[key]) for key in times})),
        ]
        output.fields(lines, "  ")


def _list(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    page = connection.rpc.ListProviders(
        pb.ListProvidersRequest(
            page_size=args.page_size,
            page_token=args.page_token,
            workspace_scope=client.scope(connection, args),
        )
    )
    show_providers(args, page.providers, page.next_page_token)


def show_providers(args: argparse.Namespace, providers: Iterable[pb.Provider], token: str) -> None:
    found = list(map(_shape, providers))
    if not output.structured(args.output, {"providers": found, "next_page_token": token}):
        lists = ("credential_keys", "config_keys")
        rows = [each | {key: ",".join(each[key]) for key in lists} for each in found]
        columns = {key.upper(): key for key in ("name", "type", *lists)}
        shapes.show_list(args, rows, columns, "No providers found.")
        output.more(token)


def _delete(args: argparse.Namespace) -> int:
    connection = client.connect(args)
    request = pb.DeleteProviderRequest(workspace_scope=connection.scope, allow_missing=True)

    def delete(name: str) -> int:
        request.name = name
        return connection.rpc.DeleteProvider(request).outcome

    return client.delete_each("provider", args.names, delete)
