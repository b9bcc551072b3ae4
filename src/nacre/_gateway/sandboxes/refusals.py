"""Why a sandbox cannot do what was asked, and the way out."""

from nacre._gateway.errors import FailedPrecondition
from nacre._gateway.sandboxes.record import Phase, SandboxRecord

_WAYS_OUT = {Phase.SUSPENDED: "resume", Phase.STOPPED: "start", Phase.COMPLETED: "start"}


def unless_quarantined(sandbox: SandboxRecord, verb: str) -> None:
    if held := sandbox.status.quarantine:
        raise FailedPrecondition(
            f"cannot {verb} sandbox '{sandbox.name}', which was {held}\n"
            f"`nacre sandbox release {sandbox.name}` ends that"
        )


def wrong_phase(sandbox: SandboxRecord, verb: str) -> FailedPrecondition:
    name, status = sandbox.name, sandbox.status
    why = f": {status.message}" if status.message else ""
    way = _WAYS_OUT.get(status.phase)
    if way and (held := status.quarantine):
        why += f"\nit was {held}\n`nacre sandbox release {name}` ends that, "
        why += f"and `nacre sandbox {way} {name}` then makes it Ready"
    elif way:
        why += f"\n`nacre sandbox {way} {name}` makes it Ready"
    return FailedPrecondition(f"cannot {verb} sandbox '{name}', whose phase is {status.phase}{why}")
