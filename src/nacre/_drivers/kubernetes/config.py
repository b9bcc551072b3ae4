"""`[kubernetes]` in the gateway's settings."""

from typing import Annotated, Literal

import msgspec

from nacre._drivers.spec import DriverError

Quantity = Annotated[str, msgspec.Meta(pattern=r"^([0-9]+(\.[0-9]+)?(m|k|[KMGTP]i|[MGTP])?)?\Z")]


class Toleration(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    seconds: int | None = msgspec.field(default=None, name="tolerationSeconds")


class PodChoices(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One sandbox's own, for its workload. They are stored, and have OpenShell's names."""

    runtime_class_name: str = ""
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class Kubernetes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    nacre_image: Annotated[str, msgspec.Meta(min_length=1)]  # of the gateway's version
    namespace: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][-a-z0-9]{0,62}\Z")]
    kubeconfig: str = ""  # without one, the gateway's own service account
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    uid: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] | Literal["assigned"] | None = None
    runtime_class: str = ""
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    allow_driver_config: bool = False  # whether a sandbox may have `PodChoices`
    gpus: Annotated[int, msgspec.Meta(ge=1)] = 1  # for a sandbox that asks for any
    storage_class: str = ""
    storage_size: Annotated[Quantity, msgspec.Meta(min_length=1)] = "2Gi"
    cpu: Quantity = ""  # these two are for a sandbox that names none
    memory: Quantity = ""
    supervisor_cpu: Quantity = ""
    supervisor_memory: Quantity = "512Mi"
    agent_sandbox: bool = True  # use that resource where its controller is installed
    start_seconds: Annotated[int, msgspec.Meta(ge=1)] = 300

    def admit(self, choices: PodChoices | None) -> None:
        if choices and not self.allow_driver_config:
            raise DriverError(
                "a sandbox's own pod settings need allow_driver_config in [kubernetes]"
            )

    @property
    def secret_files(self) -> tuple[str, ...]:
        return (self.kubeconfig,) if self.kubeconfig else ()
