"""Host names, host wildcards and the names that stand for the machine outside."""

import re

HOST_ALIAS = "host.nacre.internal"
HOST_ALIASES = frozenset(
    {HOST_ALIAS, "host.openshell.internal", "host.containers.internal", "host.docker.internal"}
)
_PRIVATE_SUFFIXES = (
    "internal",
    "local",
    "localhost",
    "localdomain",
    "lan",
    "corp",
    "home",
    "arpa",
    "svc",
)
_NAME_CHARS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_")


def is_name(host: str) -> bool:
    """Whether a lower-case host is spelled as a DNS name or an IPv4 address can be."""
    return len(host) <= 253 and all(
        0 < len(label) <= 63 and _NAME_CHARS.issuperset(label) for label in host.split(".")
    )


def literal(host: str) -> str | None:
    """The one spelling of an IP literal, or None if the host is not one."""
    if ":" not in host and not host[-1:].isdigit():
        return None
    from nacre._policy.addresses import parse_address  # most policies name no address

    address = parse_address(host.removeprefix("[").removesuffix("]"))
    return None if address is None else str(address)


def is_private_name(host: str) -> bool:
    """One label, a suffix for private use, or a number that a resolver takes for an address."""
    rest, _, last = host.rpartition(".")
    return not literal(host) and (not rest or last in _PRIVATE_SUFFIXES or last[:1].isdigit())


def normal(host: str) -> str:
    return literal(host) or host.lower()


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def rule_key(host: str, port: int) -> str:
    """The key of a rule that Nacre adds or suggests for this destination."""
    name = re.sub(r"[^a-z0-9_]", "", host.lower().replace(".", "_").replace("-", "_"))
    return f"allow_{name}_{port}"


def wildcard_fault(host: str) -> str:
    """Why a host wildcard is not accepted; empty if it is, or if the host has none."""
    if "*" not in host:
        return ""
    first, *rest = host.split(".")
    if len(rest) < 2:
        return "a wildcard host needs at least three labels"
    if "**" in first and first != "**":
        return "** must be the whole first label"
    if any("*" in label and label != "*" for label in rest):
        return "after the first label, a wildcard must be a whole label and a single *"
    return ""
