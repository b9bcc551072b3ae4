"""`nacre gateway`."""

import argparse
import fcntl
import os
import time
from pathlib import Path

from nacre._api import pb
from nacre._api.local import gateway_folder, xdg_folder
from nacre._cli import client, commands, gateway_known, gateway_serve, output, registrations, shapes
from nacre._sdk import local, registry
from nacre._sdk.connection import Connection

_STOP_SECONDS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    gateway_known.configure(parser)
    commands.add_output(commands.command(parser, "info", "show its version and drivers", _info))
    commands.command(parser, "stop", "end the local gateway; its sandboxes run on", _stop)
    export = commands.command(parser, "export-openshell", "let OpenShell's SDKs find it", _export)
    export.add_argument("name", nargs="?", metavar="GATEWAY", help="default: the local one")

    gateway_serve.configure(parser)
    commands.refuse_commands(parser, "start", "destroy")


def _info(args: argparse.Namespace) -> None:
    connection = client.connect(args)
    info = connection.rpc.GetGatewayInfo(pb.GetGatewayInfoRequest())
    drivers = [
        {
            "name": driver.name,
            "capabilities": {
                "driver_name": driver.capabilities.driver_name,
                "driver_version": driver.capabilities.driver_version,
            },
        }
        for driver in info.compute_drivers
    ]
    about = {
        "gateway": connection.target.name,
        "server": connection.target.endpoint,
        "status": shapes.word(pb.ServiceStatus, info.status, "SERVICE_STATUS_"),
        "version": info.gateway_version,
    }
    if not output.structured(args.output, about | {"compute_drivers": drivers, "extensions": []}):
        output.fields((key.capitalize(), value) for key, value in about.items())
        output.fields([("Drivers", ", ".join(driver.name for driver in info.compute_drivers))])


def _local(args: argparse.Namespace, start: bool) -> Connection:
    """Whichever gateway is active."""
    named = getattr(args, "gateway", registry.LOCAL)
    if named != registry.LOCAL or hasattr(args, "gateway_endpoint"):
        args.error("this works only on the local gateway")
    return Connection(registry.LOCAL, start=start)


def _stop(args: argparse.Namespace) -> None:
    connection, folder = _local(args, start=False), gateway_folder(os.environ)
    if not local.is_listening(folder):
        return output.say("The local gateway is not running.")
    pid = connection.rpc.ShutdownGateway(pb.ShutdownGatewayRequest()).pid
    connection.close()
    deadline = time.monotonic() + _STOP_SECONDS
    while _holds_lock(folder, pid):
        if time.monotonic() > deadline:
            raise output.Failure(f"after {_STOP_SECONDS} s, the gateway (pid {pid}) still runs")
        time.sleep(0.01)
    output.done("Stopped the local gateway")


def _holds_lock(folder: Path, pid: int) -> bool:
    """Another command may have started the next gateway already."""
    with open(folder / "gateway.lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False
        except BlockingIOError:
            named = folder / "gateway.pid"
    try:
        return named.read_text().strip() == str(pid)
    except FileNotFoundError:
        return True


def _export(args: argparse.Namespace) -> None:
    config = xdg_folder(os.environ, "XDG_CONFIG_HOME", ".config") / "openshell"
    if args.name in (None, registry.LOCAL):
        rpc = _local(args, start=True).rpc
        opened = rpc.OpenLoopbackListener(pb.OpenLoopbackListenerRequest())
        endpoint, pems = opened.endpoint, (opened.ca_certificate, opened.client_key)
        files = zip(registry.MTLS_FILES, (*pems, opened.client_certificate), strict=True)
        folder, active = registrations.export(config, endpoint, dict(files))
    else:
        endpoint = (target := gateway_known.target_of(args)).endpoint
        folder, active = registrations.share(config, target.folder)
    output.done(f"Registered {endpoint} as '{folder.name}' in {config}")
    if active == folder.name:
        output.say("It is the active gateway for OpenShell's SDKs.")
    else:
        output.say(f"'{active}' stays active. To use this one, set OPENSHELL_GATEWAY={folder.name}")
