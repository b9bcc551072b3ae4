"""A sandbox's record as a reply."""

from msgspec.structs import replace

from nacre._api import pb
from nacre._api.placing import place
from nacre._gateway import wire
from nacre._gateway.cipher import Cipher
from nacre._gateway.sandboxes.placement import driver_words
from nacre._gateway.sandboxes.record import Phase, Restart, SandboxRecord, Status, unsealed

RESTARTS: dict[int, Restart] = {
    pb.SANDBOX_RESTART_POLICY_UNSPECIFIED: "never",
    pb.SANDBOX_RESTART_POLICY_NEVER: "never",
    pb.SANDBOX_RESTART_POLICY_ON_FAILURE: "on-failure",
    pb.SANDBOX_RESTART_POLICY_ALWAYS: "always",
}
_RESTART_NUMBERS = {name: number for number, name in RESTARTS.items()}


def sandbox_message(cipher: Cipher, record: SandboxRecord) -> pb.Sandbox:
    spec = record.spec
    message = pb.Sandbox(
        metadata=wire.meta(record),
        spec=pb.SandboxSpec(
            environment=unsealed(cipher, spec.environment, record.id),
            providers=record.providers,
            command=spec.command,
            tty=spec.tty,
            restart_policy=_RESTART_NUMBERS[spec.restart],
        ),
        status=_status(record.status, spec.parent),
    )
    if limits := {
        key: value for key, value in (("cpu", spec.cpu), ("memory", spec.memory)) if value
    }:
        message.spec.template.resources.update({"limits": limits})
    driver = driver_words(spec.driver, spec.pod)
    place(message.spec, driver, spec.image.reference if spec.image else "", spec.gpu)
    if spec.template:
        message.created_from_workload_template.name = spec.template[0]
        message.created_from_workload_template.resource_version = str(spec.template[1])
    if record.status.phase == Phase.DELETING:
        message.metadata.deletion_time.FromSeconds(int(record.status.since))
    return message


def _status(status: Status, parent: str) -> pb.SandboxStatus:
    """OpenShell's clients know no phase for a quarantine, so it reads as Suspended."""
    more = []
    if held := status.quarantine:
        more.append(_condition("Quarantined", held.by, held.reason, held.since))
        if status.phase in (Phase.READY, Phase.SUSPENDED):
            status = replace(status, phase=Phase.SUSPENDED, reason="Quarantined", since=held.since)
    if parent:
        more.append(_condition("Parent", "Subagent", parent))
    ready = pb.SandboxCondition(
        type="Ready",
        status=str(status.phase == Phase.READY),
        reason=status.reason or status.phase.value,
        message=status.message,
        transition_time=wire.stamp(status.since),
    )
    return pb.SandboxStatus(
        phase=pb.SandboxPhase.Value(f"SANDBOX_PHASE_{status.phase.name}"),
        conditions=[ready, *more],
        current_policy_version=status.policy_version,
        main_process_instance_id=status.instance,
        exit_code=status.exit_code,
        restart_count=status.restarts,
        next_restart_time=wire.stamp(status.next_restart),
        main_process_started_time=wire.stamp(status.started),
    )


def _condition(kind: str, reason: str, message: str, since: float = 0) -> pb.SandboxCondition:
    return pb.SandboxCondition(
        type=kind, status="True", reason=reason, message=message, transition_time=wire.stamp(since)
    )
