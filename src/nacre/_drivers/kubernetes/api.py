"""The few calls that the driver makes, all in one namespace. Objects are plain values."""

import asyncio
from collections.abc import Mapping
from typing import Any

from nacre._drivers.kubernetes.config import Kubernetes
from nacre._drivers.spec import DriverError

Object = dict[str, Any]

KINDS = {  # each one's group and version, and its name in a URL
    "Event": ("v1", "events"),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "Pod": ("v1", "pods"),
    "Sandbox": ("agents.x-k8s.io/v1beta1", "sandboxes"),
    "Secret": ("v1", "secrets"),
    "Service": ("v1", "services"),
}
_SECONDS = 30
_AT_ONCE = 16
_BRIEF = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_STRICT = {"fieldValidation": "Strict"}


class Unknown(DriverError):
    """The cluster has no such kind of object."""


class Api:
    def __init__(self, config: Kubernetes, kubeconfig: str) -> None:
        self._namespace, self._kubeconfig = config.namespace, kubeconfig
        self._client: Any = None
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def create(self, made: Object) -> Object:
        """Even if the caller is cancelled, the call is over before it looks for what to remove."""
        call = asyncio.create_task(self._call("POST", made["kind"], _STRICT, json=made))
        try:
            return await asyncio.shield(call)
        finally:
            await asyncio.gather(call, return_exceptions=True)

    async def find(self, kind: str, labels: Mapping[str, str], **query: str) -> list[Object]:
        return list((await self._call("GET", kind, _selecting(labels) | query))["items"])

    async def values(self, kind: str, labels: Mapping[str, str], name: str) -> set[str]:
        """Of one label. There may be many objects, so only their metadata is fetched."""
        found = await self._call("GET", kind, _selecting(labels), headers=_BRIEF)
        return {each["metadata"]["labels"].get(name, "") for each in found["items"] or ()}

    async def delete(self, kind: str, labels: Mapping[str, str]) -> None:
        assert labels
        await self._call("DELETE", kind, _selecting(labels))

    async def _call(self, method: str, kind: str, query: dict[str, str], **more: object) -> Object:
        try:
            import kr8s.asyncio
        except ImportError:
            raise DriverError(
                "[kubernetes] needs the extra `kubernetes`: install Nacre with it"
            ) from None
        version, plural = KINDS[kind]
        try:
            self._client = self._client or await kr8s.asyncio.api(kubeconfig=self._kubeconfig)
            async with (
                self._turns,
                self._client.call_api(
                    method,
                    version,
                    "",
                    self._namespace,
                    plural,
                    params=query,
                    **more,
                    timeout=_SECONDS,
                ) as response,
            ):
                return dict(response.json())
        except kr8s.ServerError as error:
            if kind == "Sandbox" and error.response and error.response.status_code == 404:
                raise Unknown(f"the cluster has no {version}") from None
            raise DriverError(f"the cluster refuses: {error}") from None
        except Exception as error:  # of the network, of TLS, or of a kubeconfig and its plug-ins
            cause = str(error) or type(error).__name__
            raise DriverError(f"cannot reach the cluster's API: {cause}") from None


def _selecting(labels: Mapping[str, str]) -> dict[str, str]:
    return {"labelSelector": ",".join(f"{name}={value}" for name, value in labels.items())}
