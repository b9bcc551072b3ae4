"""`nacre status`."""

import argparse
from typing import Any

from nacre._api import pb
from nacre._cli import client, commands, output
from nacre._sdk.errors import NacreError

_PATIENCE_SECONDS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    commands.add_output(parser)
    commands.handle(parser, _status)


def _status(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    target = connection.target
    means = "Unix socket" if target.is_local else "OIDC" if target.oidc else "mTLS transport"
    shape: dict[str, Any] = {"gateway": target.name, "server": target.endpoint}
    shape |= {
        "status": "disconnected",
        "authentication": "unverified",
        "version": None,
        "pid": None,
    }
    try:
        health = connection.rpc.Health(pb.HealthRequest(), _PATIENCE_SECONDS)
        shape |= {"status": "connected", "version": health.version}
        if target.is_local:
            about = connection.rpc.DescribeGateway(pb.DescribeGatewayRequest(), _PATIENCE_SECONDS)
            shape["pid"] = about.pid
        else:  # which needs no role, so that no denial is recorded
            connection.rpc.GetCurrentUser(pb.GetCurrentUserRequest(), _PATIENCE_SECONDS)
        shape["authentication"] = "authenticated"
    except NacreError as error:
        if error.code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            shape["authentication"] = "failed"
        raise
    finally:
        if not output.structured(args.output, shape):
            how = f" ({means})" if shape["authentication"] == "authenticated" else ""
            output.fields(
                [
                    ("Gateway", target.name),
                    ("Server", target.endpoint),
                    ("Status", shape["status"].capitalize()),
                    ("Authentication", shape["authentication"].capitalize() + how),
                    ("Version", shape["version"]),
                    ("Pid", shape["pid"]),
                ]
            )
