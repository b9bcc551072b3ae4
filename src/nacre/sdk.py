"""Drive Nacre's sandboxes from Python. See docs/sdk.md.

with Sandbox(policy="policy.yaml") as box:
    print(box.exec(["uname", "-r"]).stdout)
"""

from nacre._sdk.aio import AsyncClient, AsyncProcess, AsyncSandbox, AsyncStream
from nacre._sdk.client import Client
from nacre._sdk.errors import NacreError
from nacre._sdk.process import Process
from nacre._sdk.proposals import Proposal
from nacre._sdk.sandbox import Sandbox
from nacre._sdk.streams import Stream
from nacre._sdk.tokens import ClientCredentials
from nacre._sdk.values import (
    Boundary,
    Event,
    Output,
    ProviderInfo,
    Quarantine,
    Result,
    Revision,
    SandboxInfo,
)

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
