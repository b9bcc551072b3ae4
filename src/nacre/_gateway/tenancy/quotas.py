"""Counts what a workspace uses. Whoever adds to it asks under the gateway's lock."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from nacre._drivers.limits import parse_limits
from nacre._gateway.errors import Exhausted
from nacre._gateway.providers.records import ProfileRecord, ProviderRecord
from nacre._gateway.sandboxes.record import AT_REST, SandboxRecord
from nacre._gateway.store import Record
from nacre._gateway.templates import Template
from nacre._gateway.tenancy.config import Quotas

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

_OF_SANDBOXES = ("sandboxes", "running", "cpu", "memory", "gpus")
_STORED: dict[type[Record], str] = {
    ProviderRecord: "providers",
    ProfileRecord: "profiles",
    Template: "templates",
}


class Use(NamedTuple):
    resource: str  # as in the settings
    used: str
    limit: str  # empty for none


class Ledger:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._quotas = gateway.config.quota or Quotas()

    def limits_of(self, workspace: str, cpu: str, memory: str) -> tuple[str, str]:
        """A sandbox's: where there is a total, none goes without."""
        quota = self._quotas.of(workspace)
        return (
            cpu or (str(quota.default_cpu) if quota.cpu else ""),
            memory or (str(quota.default_memory) if quota.memory else ""),
        )

    def counts_on_limits(self, workspace: str) -> bool:
        return any(self.limits_of(workspace, "", ""))

    async def admit_sandbox(self, sandbox: SandboxRecord, new: bool) -> None:
        """Before the commit that creates it, or that takes it out of rest."""
        workspace = sandbox.workspace
        if self._limits(workspace).keys() & _OF_SANDBOXES:
            used = await self._of_sandboxes(workspace, but=sandbox.id)
            more = self._to_run(workspace, sandbox.spec.cpu, sandbox.spec.memory, sandbox.spec.gpu)
            self._admit(workspace, used, more + Counter(sandboxes=int(new)))

    async def admit(self, kind: type[Record], workspace: str, more: int = 1) -> None:
        """Before the commit that adds providers, profiles or templates."""
        used = len(await self._gateway.store.all(kind, workspace))
        self._admit(workspace, Counter({_STORED[kind]: used}), +Counter({_STORED[kind]: more}))

    async def usage(self, workspace: str) -> list[Use]:
        store = self._gateway.store
        used, limits = await self._of_sandboxes(workspace), self._limits(workspace)
        for kind, name in _STORED.items():
            used[name] = len(await store.all(kind, workspace))
        return [
            Use(name, _shown(name, used[name]), _shown(name, limits.get(name)))
            for name in (*_OF_SANDBOXES, *_STORED.values())
        ]

    def _admit(self, workspace: str, used: Counter[str], more: Counter[str]) -> None:
        for name, limit in self._limits(workspace).items():
            if more[name] and used[name] + more[name] > limit:
                use, most, need = (_shown(name, n) for n in (used[name], limit, more[name]))
                who = f"workspace '{workspace}'" if workspace else "the platform"
                verb = "stop" if name in _OF_SANDBOXES[1:] else "delete"
                raise Exhausted(
                    f"{who} uses {use} of {most} in quota.{name}, and this needs {need} more\n"
                    f"  {verb} what is not needed, or ask the gateway's operator to raise it"
                )

    def _limits(self, workspace: str) -> dict[str, int]:
        quota = self._quotas.of(workspace)
        cpu, memory, _ = parse_limits(
            *(str(n) if n else None for n in (quota.cpu, quota.memory, 0))
        )
        limits = {name: getattr(quota, name) for name in (*_OF_SANDBOXES, *_STORED.values())}
        limits |= {"cpu": cpu or None, "memory": memory or None}
        return {name: limit for name, limit in limits.items() if limit is not None}

    async def _of_sandboxes(self, workspace: str, but: str = "") -> Counter[str]:
        """One that waits to restart keeps its share, as does one that is not yet cleared away."""
        gateway, used, sizes = self._gateway, Counter[str](), Counter[tuple[str, str, bool]]()
        for each in await gateway.store.all(SandboxRecord, workspace):
            used["sandboxes"] += 1
            runs = each.status.phase not in AT_REST or gateway.runtime.is_live(each.id)
            if runs and each.id != but:
                sizes[each.spec.cpu, each.spec.memory, each.spec.gpu] += 1
        for size, count in sizes.items():
            used.update({name: n * count for name, n in self._to_run(workspace, *size).items()})
        return used

    def _to_run(self, workspace: str, cpu: str, memory: str, gpu: bool) -> Counter[str]:
        cpu, memory = self.limits_of(workspace, cpu, memory)
        limits = parse_limits(cpu or None, memory or None, None)
        return Counter(running=1, cpu=limits[0], memory=limits[1], gpus=int(gpu))


def _shown(name: str, amount: int | None) -> str:
    if amount is None:
        return ""
    if name == "cpu":
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    units = (("Gi", 1 << 30), ("Mi", 1 << 20), ("G", 10**9), ("M", 10**6))
    for unit, size in units if name == "memory" and amount else ():
        if not amount % size:
            return f"{amount // size}{unit}"
    return str(amount)
