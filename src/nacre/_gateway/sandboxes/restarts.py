"""What follows the end of a main process."""

from msgspec.structs import replace

from nacre._gateway.sandboxes.record import Phase, Restart, Status

LONGEST_DELAY = 180
_SETTLED_SECONDS = 10  # a run this long forgives the quick exits before it


def after_exit(status: Status, restart: Restart, code: int | None, now: float) -> Status:
    """No `code` means that the sandbox vanished, as it does with a reboot."""
    if code is None:
        reason, message = "SandboxLost", "its processes are gone, and its files are kept"
    else:
        reason = "MainProcessFailed" if code else "MainProcessCompleted"
        message = f"the main process exited with code {code}"
    status = replace(status, reason=reason, message=message, exit_code=code)
    if restart == "never" or (restart == "on-failure" and code == 0):
        return replace(status, phase=Phase.COMPLETED if code == 0 else Phase.ERROR)
    quick = 0 if now - status.started >= _SETTLED_SECONDS else status.quick_exits
    delay = min(2 ** min(quick - 1, 16), LONGEST_DELAY) if quick else 0
    return replace(status, phase=Phase.STARTING, quick_exits=quick + 1, next_restart=now + delay)
