"""What the cluster says of a pod."""

from nacre._drivers.kubernetes.api import Object

_HOPELESS = (
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    "CreateContainerConfigError",
)
_STORAGE = " (a claim needs a default storage class, or one in storage_class in [kubernetes])"


def is_running(pod: Object | None) -> bool:
    return bool(pod and pod["status"].get("phase") == "Running" and not trouble(pod))


def addresses(pod: Object) -> list[str]:
    return [entry["ip"] for entry in pod["status"]["podIPs"]]


def trouble(pod: Object) -> str:
    """Why it will not run, or has ceased to."""
    status = pod["status"]
    inits = status.get("initContainerStatuses", [])
    for container in (*inits, *status.get("containerStatuses", [])):
        waiting, ended = (container["state"].get(state, {}) for state in ("waiting", "terminated"))
        if waiting.get("reason") in _HOPELESS:
            return f"it cannot run {container['image']}: {_words(waiting)}"
        if ended and (ended["exitCode"] or container not in inits):
            return f"its container {container['name']} ended: {_words(ended)}"
    return _words(status) or "it failed" if status.get("phase") == "Failed" else ""


def unscheduled(pod: Object) -> str:
    """Why no node takes it. That may pass, as a volume is made or a node is added."""
    cause = delay(pod, "PodScheduled")
    return cause + _STORAGE * ("unbound immediate PersistentVolumeClaims" in cause)


def delay(made: Object, condition: str = "Ready") -> str:
    conditions = made.get("status", {}).get("conditions", [])
    return "".join(
        _words(c) for c in conditions if (c["type"], c["status"]) == (condition, "False")
    )


def _words(state: Object) -> str:
    last_line = state.get("message", "").strip().rpartition("\n")[2]
    return ": ".join(filter(None, (state.get("reason"), last_line[:500])))
