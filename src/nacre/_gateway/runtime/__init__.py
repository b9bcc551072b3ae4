"""Runs the gateway's sandboxes, which outlive it.

`runtime` starts, finds again and removes them. A `plan` becomes `grants`, which can change, and is
`prepare`d into what cannot. `launch` has it built by one of the `children`, and its `folder`
records that. A running `sandbox` has a `supervision`, a `process` for each command, and
`transfers`.

Pods take another way. `cluster` has them made to a `pod_layout`, makes `contact`, and proves the
`fence`. Their supervision is a `pod_supervision`, as any other's is a `local_supervision`,
whose supervisor calls the `reception`.
"""

from nacre._gateway.runtime.plan import (
    Command,
    Gone,
    Host,
    NotStarted,
    Output,
    Plan,
    Provider,
    Refused,
    SandboxError,
    Store,
    Transferred,
)
from nacre._gateway.runtime.process import Process
from nacre._gateway.runtime.runtime import Runtime
from nacre._gateway.runtime.sandbox import Sandbox

__all__ = [
    "Command", "Gone", "Host", "NotStarted", "Output", "Plan", "Process", "Provider", "Refused",
    "Runtime", "Sandbox", "SandboxError", "Store", "Transferred",
]  # fmt: skip
