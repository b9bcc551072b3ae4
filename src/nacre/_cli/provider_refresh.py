"""`nacre provider refresh`."""

import argparse
import json
import os
import re
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from nacre._api import pb
from nacre._cli import client, commands, output, shapes
from nacre._sdk.connection import Connection

if TYPE_CHECKING:
    from nacre._providers.profile import Profile

_STRATEGY = "PROVIDER_CREDENTIAL_REFRESH_STRATEGY_"
_ACTION = "PROVIDER_CREDENTIAL_REFRESH_RECOVERY_ACTION_"
_STRATEGIES = (
    "oauth2-refresh-token",
    "oauth2-client-credentials",
    "google-service-account-jwt",
    "aws-sts-assume-role",
)
# By the `type` in gcloud's file: the strategy, and the fields that are its material.
_GCLOUD = {
    "authorized_user": ("oauth2_refresh_token", ("client_id", "client_secret", "refresh_token")),
    "service_account": ("google_service_account_jwt", ("client_email", "private_key")),
}


def configure(parent: argparse.ArgumentParser) -> None:
    for name, about, handler in (
        ("status", "show when tokens were renewed, and what failed", _status),
        ("configure", "say how to get a credential's tokens", _configure),
        ("rotate", "get a new token now", _rotate),
        ("delete", "stop renewing a credential, and forget its token", _delete),
    ):
        parser = commands.command(parent, name, about, handler)
        add = parser.add_argument
        add("name", metavar="PROVIDER")
        add("--credential-key", required=name != "status", default="", metavar="KEY")
        if name == "status":
            commands.add_output(parser)
        if name == "configure":
            add("--strategy", required=True, choices=_STRATEGIES)
            for flag, metavar, about in (
                ("--material", "KEY=VALUE", "what the strategy needs"),
                ("--secret-material-env", "KEY[=VARIABLE]", "the same, from your environment"),
                ("--secret-material-key", "KEY", "mark as secret, as all material is"),
            ):
                commands.add_repeatable(parser, flag, metavar, about)
            add("--credential-expires-at", metavar="TIME", help="when the present token runs out")


def moment(text: str) -> pb.Timestamp | None:
    """RFC 3339, or milliseconds since 1970. Zero is none."""
    try:
        if re.fullmatch(r"[0-9]{1,15}", text := text.strip().upper()):
            count = int(text)
        elif (parsed := datetime.fromisoformat(text)).tzinfo:
            count = round(parsed.timestamp() * 1000)
        else:
            raise ValueError
    except ValueError:
        raise output.Failure(
            "--credential-expires-at takes a time as in 2030-01-31T12:00:00Z, "
            "or in milliseconds since 1970"
        ) from None
    if 0 < count < 10**11:
        raise output.Failure("--credential-expires-at: that is before 1974; count in milliseconds")
    return pb.Timestamp(seconds=count // 1000, nanos=count % 1000 * 10**6) if count else None


def from_gcloud(profile: "Profile", provider: str) -> pb.ConfigureProviderRefreshRequest:
    from nacre._policy.document import read_text

    folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    path = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    path = path or f"{folder}/application_default_credentials.json"
    if not os.path.exists(path):
        raise output.Failure(f"{path} is missing: run `gcloud auth application-default login`")
    try:
        login = json.loads(read_text(path))
        strategy, names = _GCLOUD[login["type"]]
        material = {name: str(login[name]) for name in names}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise output.Failure(f"{path} holds neither a user's login nor a service account") from None
    # Google's login goes to Google alone, whatever profile was named.
    at_google = [
        (item.refresh["strategy"] != strategy, item.env_vars[0])
        for item in profile.credentials
        if item.env_vars and item.refresh
        if item.refresh.get("token_url", "").startswith("https://oauth2.googleapis.com/")
    ]
    if not at_google:
        raise output.Failure(f"profile {profile.id} has no credential that Google renews")
    return pb.ConfigureProviderRefreshRequest(
        provider=provider,
        credential_key=min(at_google)[1],
        strategy=_number(strategy),
        material=material,
    )


def begin(
    connection: Connection, request: pb.ConfigureProviderRefreshRequest
) -> pb.ProviderCredentialRefreshStatus:
    request.workspace_scope.CopyFrom(connection.scope)
    return connection.rpc.ConfigureProviderRefresh(request).status


def _number(strategy: str) -> int:
    word = _STRATEGY + strategy.upper().replace("-", "_")
    return pb.ProviderCredentialRefreshStrategy.Value(word)


def _configure(args: argparse.Namespace) -> None:
    from nacre._providers.keys import safe_name

    material = commands.pairs("--material", args.material)
    for word in args.secret_material_env:
        key, _, variable = word.partition("=")
        where = f"--secret-material-env: the material {safe_name(key)}"
        if key in material:
            raise output.Failure(f"{where} has been given a value already")
        if not (value := os.environ.get(variable or key)):
            raise output.Failure(f"{where} is to come from a variable that is not set")
        material[key] = value
    request = pb.ConfigureProviderRefreshRequest(
        provider=args.name,
        credential_key=args.credential_key,
        strategy=_number(args.strategy),
        material=material,
        secret_material_keys=args.secret_material_key,
        expiration_time=moment(args.credential_expires_at or "0"),
    )
    status = begin(client.connect(args), request)
    output.done(f"Configured refresh for {args.name} {args.credential_key}")
    if status.last_error:
        output.warn(f"the first attempt failed: {status.last_error}")


def _rotate(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    request = pb.RotateProviderCredentialRequest(
        provider=args.name, credential_key=args.credential_key, workspace_scope=connection.scope
    )
    expires = output.when(connection.rpc.RotateProviderCredential(request).status.expiration_time)
    output.done(f"Rotated {args.name} {args.credential_key}, which expires at {expires} UTC")


def _delete(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    request = pb.DeleteProviderRefreshRequest(
        provider=args.name, credential_key=args.credential_key, workspace_scope=connection.scope
    )
    connection.rpc.DeleteProviderRefresh(request)
    output.done(f"Deleted refresh for {args.name} {args.credential_key}")


def _status(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    request = pb.GetProviderRefreshStatusRequest(
        provider=args.name, credential_key=args.credential_key, workspace_scope=connection.scope
    )
    _show(args, connection.rpc.GetProviderRefreshStatus(request).credentials)


def _show(args: argparse.Namespace, statuses: Iterable[pb.ProviderCredentialRefreshStatus]) -> None:
    actions = pb.ProviderCredentialRefreshRecoveryAction
    found = [
        {
            "provider": each.provider,
            "credential_key": each.credential_key,
            "strategy": shapes.word(pb.ProviderCredentialRefreshStrategy, each.strategy, _STRATEGY),
            "status": each.status,
            "expires_at": output.when(each.expiration_time) or None,
            "next_refresh": output.when(each.next_refresh_time) or None,
            "last_refresh": output.when(each.last_refresh_time) or None,
            "last_error": each.last_error or None,
            "failure_code": each.failure_code or None,
            "recovery_action": shapes.word(actions, each.recovery_action, _ACTION)
            if each.recovery_action
            else None,
        }
        for each in statuses
    ]
    if not output.structured(args.output, {"credentials": found}):
        keys = ["provider", "credential_key", "strategy", "status", "expires_at", "next_refresh"]
        keys += ["last_refresh", "last_error"]
        for each in (each for each in found if each["recovery_action"]):
            each["last_error"] = f"{each['last_error']} ({each['recovery_action']})"
        rows = [[each[key] or "-" for key in keys] for each in found]
        empty = f"No refresh is configured for provider {args.name}."
        output.table([key.upper() for key in keys], rows, empty)
