"""From a plan to what its supervisor is told, and to the variables of its commands."""

from nacre._drivers.spec import RUNTIME_FOLDER
from nacre._gateway.runtime.folder import Run
from nacre._gateway.runtime.grants import Grants
from nacre._gateway.runtime.plan import Plan
from nacre._providers.keys import placeholder_variables, with_placeholders
from nacre._runner.furnish import furnish
from nacre._supervisor.company import find_proxy
from nacre._supervisor.keyring import Secret
from nacre._supervisor.orders import Orders
from nacre._supervisor.own import RELAY

_RELAY = "http://{}:{}".format(*RELAY)
_TO_THE_RELAY = {
    f"OTEL_EXPORTER_OTLP_{signal}{name}": value
    for signal, path in (("", ""), ("TRACES_", "/v1/traces"))
    for name, value in (
        ("ENDPOINT", _RELAY + path),
        ("PROTOCOL", "http/protobuf"),
        ("COMPRESSION", "none"),
    )
}


def orders_for(plan: Plan, grants: Grants, run: Run) -> Orders:
    secrets, proxy = list(map(Secret.of, grants.keys)), find_proxy(plan.outside)
    devices = run.view.read_only_devices
    ports = list(plan.own_ports)
    given = Orders(grants.policy, secrets, run.trust, proxy, ports, devices)
    return given._replace(
        advisor=plan.advisor, guide=run.guide, relay=plan.relay, remotes=plan.remotes
    )


def variables(plan: Plan, grants: Grants, run: Run, notes: list[str]) -> dict[str, str]:
    """For a command that starts now. A provider's files are there only if it was at the start."""
    _, texts, wanted = furnish(run.view, grants.profiles, [], grants.keys, run.workdir, [])
    missing = {f"{RUNTIME_FOLDER}/{name}" for name in texts.keys() - set(run.texts)}
    if missing:
        notes.append("a provider's files appear only when the sandbox next starts")
    env = run.environment | {name: text for name, text in wanted.items() if text not in missing}
    env |= _TO_THE_RELAY if plan.relay else {}
    env |= plan.environment
    env = {name: with_placeholders(value, grants.keys) for name, value in env.items()}
    return env | placeholder_variables(grants.keys)
