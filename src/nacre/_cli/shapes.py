"""Sandboxes and templates as `-o json` and `-o yaml` show them. Most keys are OpenShell's."""

import argparse
from typing import Any

from nacre._api import pb
from nacre._api.placing import driver_in
from nacre._cli import output


def phase(sandbox: pb.Sandbox) -> str:
    return word(pb.SandboxPhase, sandbox.status.phase, "SANDBOX_PHASE_").capitalize()


def word(enum: Any, number: int, prefix: str) -> str:
    """An enum's value in lower case. A newer gateway may send one that we do not know."""
    return str(enum.Name(number)).removeprefix(prefix).lower() if number in enum.values() else "?"


def joined(pairs: Any) -> str:
    return ", ".join(f"{key}={pairs[key]}" for key in sorted(pairs))


def metadata(meta: pb.ObjectMeta) -> dict[str, Any]:
    return {
        "id": meta.id,
        "name": meta.name,
        "workspace": meta.workspace,
        "labels": dict(sorted(meta.labels.items())),
        "annotations": dict(sorted(meta.annotations.items())),
        "resource_version": meta.resource_version,
        "created_at": output.when(meta.created_time),
    }


def summary(sandbox: pb.Sandbox) -> dict[str, Any]:
    status, template = sandbox.status, sandbox.created_from_workload_template
    origin = {"name": template.name, "resource_version": template.resource_version}
    return metadata(sandbox.metadata) | {
        "phase": phase(sandbox),
        "current_policy_version": status.current_policy_version,
        "exit_code": status.exit_code if status.HasField("exit_code") else None,
        "conditions": [_condition(condition) for condition in status.conditions],
        "endpoint_statuses": [],
        "configuration_admission": _admission(status),
        "provisioning": None,
        "created_from_workload_template": origin if template.name else None,
        "parent": next((c.message for c in status.conditions if c.type == "Parent"), None),
        "quarantine": quarantine(sandbox),
        "driver": driver_in(sandbox.spec.template),
        "image": sandbox.spec.template.image or None,
        "gpu": sandbox.spec.resource_requirements.HasField("gpu"),
    }


def quarantine(sandbox: pb.Sandbox) -> dict[str, str] | None:
    for each in sandbox.status.conditions:
        if each.type == "Quarantined":
            since = output.when(each.transition_time)
            return {"by": each.reason, "reason": each.message, "since": since}
    return None


def readiness(sandbox: pb.Sandbox) -> list[pb.SandboxCondition]:
    """The conditions that explain its phase."""
    return [c for c in sandbox.status.conditions if c.type not in ("Parent", "Quarantined")]


def detail(sandbox: pb.Sandbox) -> dict[str, Any]:
    status, prefix = sandbox.status, "SANDBOX_RESTART_POLICY_"
    restart = sandbox.spec.restart_policy or pb.SANDBOX_RESTART_POLICY_NEVER
    return summary(sandbox) | {
        "restart_policy": word(pb.SandboxRestartPolicy, restart, prefix).replace("_", "-"),
        "main_process_instance_id": status.main_process_instance_id or None,
        "restart_count": status.restart_count,
        "next_restart_at_ms": status.next_restart_time.ToMilliseconds() or None,
        "main_process_started_at_ms": status.main_process_started_time.ToMilliseconds() or None,
    }


def _condition(condition: pb.SandboxCondition) -> dict[str, Any]:
    time = condition.transition_time
    return {
        "type": condition.type,
        "status": condition.status,
        "reason": condition.reason,
        "message": condition.message,
        "last_transition_time": time.ToJsonString() if time.seconds else None,
    }


def _admission(status: pb.SandboxStatus) -> dict[str, Any] | None:
    if not status.HasField("configuration_admission"):
        return None
    admission, prefix = status.configuration_admission, "CONFIGURATION_ADMISSION_STATE_"
    state = word(pb.ConfigurationAdmissionState, admission.state, prefix)
    keys = ("error", "policy_version", "policy_hash", "config_revision", "provider_env_revision")
    return {"state": state if admission.state else "unknown"} | {
        key: getattr(admission, key) for key in keys
    }


def template(stored: pb.SandboxWorkloadTemplate) -> dict[str, Any]:
    workload = stored.spec.workload
    return metadata(stored.metadata) | {
        "environment": dict(sorted(workload.environment.items())),
        "driver": driver_in(stored.spec) or None,
        "image": workload.image or None,
        "gpu": workload.resources.HasField("gpu"),
        "resources": {
            "cpu": workload.resources.cpu or None,
            "memory": workload.resources.memory or None,
        },
    }


def show_list(
    args: argparse.Namespace, found: list[dict[str, Any]], columns: dict[str, str], empty: str
) -> None:
    """A table, or names alone. `columns` maps each heading to its key."""
    if args.names:
        prefix = "{workspace}/" if args.all_workspaces else ""
        return output.lines((prefix + "{name}").format_map(each) for each in found)
    if args.all_workspaces:
        columns = {"WORKSPACE": "workspace"} | columns
    rows = [[each[key] or "-" for key in columns.values()] for each in found]
    output.table(list(columns), rows, empty)
