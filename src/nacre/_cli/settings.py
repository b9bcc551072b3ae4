"""`nacre settings`: show or change the settings of a sandbox, or of all."""

import argparse
from typing import Any

from nacre._api import pb
from nacre._cli import commands, output
from nacre._cli.parser import Once
from nacre._cli.policy_live import add_scope, addressed


def configure(parser: argparse.ArgumentParser) -> None:
    sub = commands.command(parser, "get", "show each setting, and where it is set", _get)
    add_scope(sub)
    sub.add_argument("--json", action="store_true")
    sub = commands.command(parser, "set", "set a value", _change)
    add_scope(sub, asks=True)
    sub.add_argument("--key", required=True, action=Once)
    sub.add_argument("--value", required=True, action=Once)
    sub = commands.command(parser, "delete", "unset a value", _change)
    add_scope(sub, asks=True)
    sub.add_argument("--key", required=True, action=Once)
    sub.set_defaults(value=None)


def _shown(value: pb.SettingValue) -> str:
    if not (kind := value.WhichOneof("value")):
        return "<unset>"
    return str(value.bool_value).lower() if kind == "bool_value" else str(getattr(value, kind))


def _get(args: argparse.Namespace) -> None:
    connection, name = addressed(args)
    fields: dict[str, Any]
    if name:
        request = pb.GetSandboxConfigRequest(name=name, workspace_scope=connection.scope)
        reply = connection.rpc.GetSandboxConfig(request)
        scopes = {pb.SETTING_SCOPE_SANDBOX: "sandbox", pb.SETTING_SCOPE_GLOBAL: "global"}
        rows = [
            (key, _shown(setting.value), scopes.get(setting.scope, "unset"))
            for key, setting in sorted(reply.settings.items())
        ]
        is_global = reply.policy_source == pb.POLICY_SOURCE_GLOBAL
        fields = {
            "sandbox": name,
            "workspace": reply.workspace,
            "config_revision": reply.config_revision,
            "policy_source": "global" if is_global else "sandbox",
            "policy_hash": reply.policy_hash,
            "settings": {key: {"value": value, "scope": scope} for key, value, scope in rows},
        }
    else:
        everywhere = connection.rpc.GetGatewayConfig(pb.GetGatewayConfigRequest())
        rows = [
            (key, _shown(value), "global" if value.WhichOneof("value") else "unset")
            for key, value in sorted(everywhere.settings.items())
        ]
        fields = {
            "scope": "global",
            "settings_revision": everywhere.settings_revision,
            "settings": {key: value for key, value, _ in rows},
        }
    if not output.structured("json" if args.json else "table", fields):
        output.table(("KEY", "VALUE", "SCOPE"), rows)


def _change(args: argparse.Namespace) -> None:
    if args.key in ("", "policy"):  # on the wire, these ask for a change of policy
        raise output.Failure(f"there is no setting '{args.key}': `nacre settings get` lists them")
    connection, name = addressed(args)
    deleting = args.value is None
    if not name and not args.yes:
        output.confirm(f"{'Unset' if deleting else 'Set'} {args.key} for every sandbox?")
    request = pb.UpdateConfigRequest(
        workspace_scope=connection.scope,
        sandbox=name,
        setting_key=args.key,
        setting_value=None if deleting else pb.SettingValue(string_value=args.value),
        delete_setting=deleting,
    )
    setattr(request, "global", not name)
    reply = connection.rpc.UpdateConfig(request)
    what = f"{'sandbox' if name else 'global'} setting {args.key}"
    if not deleting:
        output.done(f"Set {what}={args.value} (revision {reply.settings_revision})")
    elif reply.deleted:
        output.done(f"Deleted {what} (revision {reply.settings_revision})")
    else:
        output.say(f"The {what} was not set.")
