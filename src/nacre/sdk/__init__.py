"""Drive Nacre's sandboxes from Python. See docs/sdk.md.

    with Sandbox(policy="policy.yaml") as box:
        print(box.exec(["uname", "-r"]).stdout)

The names here are public, and the modules are not. Each is imported on first use, since the
command line needs only `connection`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nacre.sdk.aio import AsyncClient, AsyncProcess, AsyncSandbox, AsyncStream
    from nacre.sdk.client import Client
    from nacre.sdk.errors import NacreError
    from nacre.sdk.process import Process
    from nacre.sdk.proposals import Proposal
    from nacre.sdk.sandbox import Sandbox
    from nacre.sdk.streams import Stream
    from nacre.sdk.tokens import ClientCredentials
    from nacre.sdk.values import (
        Boundary,
        Event,
        Output,
        ProviderInfo,
        Quarantine,
        Result,
        Revision,
        SandboxInfo,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = "errors", "values", "streams", "process", "client", "sandbox", "aio", "tokens"
        for module in modules:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found


__all__ = [
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncStream",
    "Boundary",
    "Client",
    "ClientCredentials",
    "Event",
    "NacreError",
    "Output",
    "Process",
    "Proposal",
    "ProviderInfo",
    "Quarantine",
    "Result",
    "Revision",
    "Sandbox",
    "SandboxInfo",
    "Stream",
]
