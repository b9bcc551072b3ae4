"""Build the effective policy from a file or the default, flags, providers and implicit grants."""

from collections.abc import Iterable, Sequence

from nacre._policy import hosts
from nacre._policy.model import Endpoint, Origin, PathGrant, Policy, PolicyError, Problem, Rule

_DEFAULT_READ_ONLY = ("/bin", "/usr", "/lib", "/proc", "/dev/urandom", "/etc", "/var/log")
_DEFAULT_READ_WRITE = ("/tmp", "/dev/null")


def default_policy() -> Policy:
    """The system's programs, the work folder and no network."""
    origin = Origin("default policy")
    paths = [PathGrant(path, False, origin) for path in _DEFAULT_READ_ONLY]
    paths += [PathGrant(path, True, origin) for path in _DEFAULT_READ_WRITE]
    return Policy(origin, paths=tuple(paths))


def allow_rule(spec: str) -> Rule:
    """The rule for `--allow HOST[:PORT]`: any program, any request."""
    origin = Origin(f"--allow {spec}")
    try:
        host, port = _destination(spec)
    except ValueError as error:
        raise PolicyError(Problem(origin, "", *error.args)) from None
    endpoint = Endpoint(origin, host, (port,))
    return Rule(hosts.rule_key(host, port), origin, endpoints=(endpoint,), any_program=origin)


def _destination(spec: str) -> tuple[str, int]:
    """Raises ValueError with the fault and its fix."""
    scheme, is_url, rest = spec.partition("://")
    if is_url:
        meant = rest.partition("/")[0].partition("?")[0].rpartition("@")[2]
        meant += ":80" if scheme == "http" and ":" not in meant else ""
        raise ValueError("this flag takes a host, not a URL", f"write --allow {meant or 'HOST'}")
    if ":" in spec and not spec.startswith("[") and hosts.literal(spec):
        raise ValueError("an IPv6 address needs brackets", f"write --allow '[{spec}]:443'")
    host, port = spec.lower(), "443"
    if ":" in spec and not spec.endswith("]"):
        host, _, port = host.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        raise ValueError("the port must be a number from 1 to 65535", "write HOST or HOST:PORT")
    if fault := hosts.wildcard_fault(host):
        raise ValueError(fault, "write it as in --allow '*.example.org' or '**.example.org'")
    address = hosts.literal(host) if host.startswith("[") and host.endswith("]") else None
    if not address and not hosts.is_name(host.replace("*", "x")):
        raise ValueError(
            "this is not a host name or an IP address",
            "write one HOST or HOST:PORT for each --allow, as in --allow example.org:443",
        )
    if host == "localhost" or (hosts.literal(host) or "").startswith("127."):
        meant = hosts.join(hosts.HOST_ALIAS, int(port))
        raise ValueError(
            "loopback inside is the sandbox's own, and needs no rule",
            f"for a server on this machine, --allow {meant} and connect to that name",
        )
    return address or host, int(port)


def extend(policy: Policy, rules: Iterable[Rule] = (), paths: Iterable[PathGrant] = ()) -> Policy:
    """Add grants. A path appears once: with its first origin, or its first writable one."""
    keyed = {rule.key: rule for rule in policy.rules}
    for rule in rules:
        key, count = rule.key, 1
        while key in keyed:
            count += 1
            key = f"{rule.key}_{count}"
        keyed[key] = rule._replace(key=key, name=key if rule.name == rule.key else rule.name)
    granted: dict[str, PathGrant] = {}
    for grant in (*policy.paths, *paths):
        if grant.path not in granted or grant.writable > granted[grant.path].writable:
            granted[grant.path] = grant
    return policy._replace(rules=tuple(keyed.values()), paths=tuple(granted.values()))


def check_effective(policy: Policy, credentialed: Sequence[Endpoint]) -> list[Problem]:
    """Refuse parts that are valid alone and not together. Returns warnings.

    `credentialed` holds the endpoints to which a provider's secret is bound.
    """
    if not policy.rules:
        return []
    from nacre._policy.conflicts import ambiguities, exposures, idle_flags  # loads the glob engine

    if problems := exposures(policy.rules, credentialed) or ambiguities(policy.rules):
        raise PolicyError(*problems)
    return idle_flags(policy.rules)
