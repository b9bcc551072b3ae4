"""Validation of a parsed policy: its files, identity, rules, binaries and middleware.

An error is what OpenShell refuses. A warning is what it accepts and the author is unlikely to mean.
"""

import os
import re
from collections.abc import Sequence

from nacre._policy.conflicts import ambiguities, exposures, hosts_overlap
from nacre._policy.globs import host_matches
from nacre._policy.grammar import DOTTED, PATH
from nacre._policy.model import PROVIDER_PREFIX, Binary, Middleware, PathGrant, Policy
from nacre._policy.report import Report, child, quoted
from nacre._policy.validate_endpoint import check_endpoint
from nacre._policy.validate_matcher import check_glob, glob_fault

MAX_PATHS = 256
MAX_PATH_BYTES = 4096
MAX_ID = 4294967294
MAX_MIDDLEWARES = 10
MAX_MIDDLEWARE_HOSTS = 32

_looked_at: tuple[str, ...] = ()  # anything


def check_policy(policy: Policy, report: Report) -> None:
    _check_files(policy, report)
    _check_hidden(policy.hidden, report)
    _check_identity(policy.run_as_user, "process.run_as_user", report)
    _check_identity(policy.run_as_group, "process.run_as_group", report)
    for rule in policy.rules:
        at = child("network_policies", rule.key)
        if rule.key.startswith(PROVIDER_PREFIX):
            report.error(at, f"keys that start with {PROVIDER_PREFIX} are reserved", "rename it")
        if not rule.endpoints:
            report.warn(at, "the rule has no endpoints, so it matches nothing", "add endpoints")
        for n, endpoint in enumerate(rule.endpoints):
            check_endpoint(endpoint, f"{at}.endpoints[{n}]", report)
        check_binaries(rule.binaries, f"{at}.binaries", report)
    _check_middlewares(policy, report)
    _check_quarantine(policy, report)
    if not report.errors:
        bound = [e for rule in policy.rules for e in rule.endpoints if e.credential_binding]
        report.errors += exposures(policy.rules, bound) or ambiguities(policy.rules)


def _check_quarantine(policy: Policy, report: Report) -> None:
    if "quarantine" not in report.lines:
        return
    from nacre._policy.tripwires import destination_trip

    if not (any(policy.quarantine) or report.errors):
        fix = f"set one of {', '.join(policy.quarantine._fields)}, or remove the section"
        report.warn("quarantine", "no tripwire is on", fix)
    for rule in policy.rules:
        for n, endpoint in enumerate(rule.endpoints):
            if destination_trip(policy.quarantine, endpoint.host):
                report.warn(
                    f"{child('network_policies', rule.key)}.endpoints[{n}].host",
                    "a connection to this host trips quarantine.metadata_address",
                    "remove the endpoint, or the tripwire",
                )


def _check_files(policy: Policy, report: Report) -> None:
    if not policy.include_workdir and "filesystem_policy.include_workdir" not in report.lines:
        report.warn(
            "filesystem_policy",
            "include_workdir is off unless this section sets it, so the work folder is left out",
            "add include_workdir: true, or false if that is what you mean",
        )
    if len(policy.paths) > MAX_PATHS:
        report.error("filesystem_policy", f"more than {MAX_PATHS} paths", "list parent folders")
        return
    writable = [grant for grant in policy.paths if grant.writable]
    for n, grant in enumerate(writable):
        _check_path(grant, f"filesystem_policy.read_write[{n}]", report)
    for n, grant in enumerate(grant for grant in policy.paths if not grant.writable):
        at = f"filesystem_policy.read_only[{n}]"
        _check_path(grant, at, report)
        if above := next((w for w in writable if f"{grant.path}/".startswith(f"{w.path}/")), None):
            report.warn(
                at,
                f"{quoted(grant.path)} stays writable, because read_write has {quoted(above.path)}",
                "grants only add up: list narrower paths in read_write",
            )


def _check_path(grant: PathGrant, at: str, report: Report) -> None:
    path = grant.path
    if not path.startswith("/"):
        fix = "start it with /; ~ and variables are not expanded"
        report.error(at, f"{quoted(path)} is not an absolute path", fix)
    elif ".." in path.split("/"):
        report.error(at, f"{quoted(path)} has a .. component", "write the path it leads to")
    elif "\0" in path:
        report.error(at, "the path holds a NUL character", "remove it")
    elif len(path.encode()) > MAX_PATH_BYTES:
        report.error(at, f"the path is longer than {MAX_PATH_BYTES} bytes", "list a parent folder")
    elif path == "/" and grant.writable:
        report.error(at, "/ cannot be writable", "list the folders that need to be")
    elif "*" in path:
        fix = "name the folder: everything below it is included"
        report.warn(at, f"{quoted(path)} is taken literally, not as a glob", fix)


def _check_hidden(hidden: Sequence[PathGrant], report: Report) -> None:
    """A pattern that cannot match is an error here: it would leave a secret in view."""
    if len(hidden) > MAX_PATHS:
        report.error("filesystem_policy.deny", f"more than {MAX_PATHS} patterns", "use wildcards")
        return
    for n, (path, _, _) in enumerate(hidden):
        at = f"filesystem_policy.deny[{n}]"
        if path in ("", "/"):
            report.error(at, "this names no file", "write a name such as .env, or a path")
        elif path.startswith(("~/", "$HOME", "${")) or path == "~":
            message = f"in {quoted(path)}, ~ and variables are not expanded"
            report.error(at, message, "write the absolute path")
        elif path.startswith("!"):
            report.error(at, "! does not make an exception here", "write narrower patterns")
        elif ".." in path.split("/"):
            report.error(at, f"{quoted(path)} has a .. component", "write the path it leads to")
        elif "\0" in path:
            report.error(at, "the path holds a NUL character", "remove it")
        elif fault := glob_fault(path, PATH):
            fix = "write a literal [, { or } as [[], [{] or [}]"
            report.error(at, f"{quoted(path)} is malformed: {fault}", fix)
        else:
            check_glob(path, PATH, at, report)


def _check_identity(value: str, at: str, report: Report) -> None:
    is_id = value.isascii() and value.isdigit() and len(value) <= 10 and 0 < int(value) <= MAX_ID
    if value not in ("", "sandbox") and not is_id:
        fix = f"write sandbox, or an id from 1 to {MAX_ID} in quotes; root is never allowed"
        report.error(at, f"{quoted(value)} is not an identity that a sandbox may have", fix)


def check_binaries(binaries: Sequence[Binary], at: str, report: Report) -> None:
    if not binaries:
        fix = 'list the programs, as in [{path: /usr/bin/curl}], or {path: "/**"} for any'
        report.warn(at, "no binaries are listed, so the rule matches no program", fix)
    for n, (path, _) in enumerate(binaries):
        field = f"{at}[{n}]"
        if not path.startswith(("/", "**", "{")):
            fix = 'write the absolute path that readlink -f "$(command -v PROGRAM)" prints'
            report.warn(field, f"{quoted(path)} is not absolute, so it matches no program", fix)
        elif "*" in path:
            check_glob(path, PATH, field, report)
        elif set(path) & set("?[{") and not (_may_look_at(path) and os.path.exists(path)):
            message = f"{quoted(path)} is taken literally: only a path that holds * is a glob"
            report.warn(field, message, "list each program on its own")
        elif not _may_look_at(path):
            continue
        elif os.path.isdir(path):
            fix = f"for every program below it, write {quoted(path.rstrip('/') + '/**')}"
            report.warn(field, f"{quoted(path)} matches nothing: it is a folder", fix)
        elif _is_script(path):
            report.warn(
                field,
                f"{quoted(path)} matches nothing: it is a script, which runs as its interpreter",
                "list the interpreter on its first line, which admits every script that it runs",
            )


def look_only_at_programs() -> None:
    """For a process that warns other people, who must not learn what else this machine has."""
    global _looked_at
    _looked_at = ("/usr/", "/bin/", "/sbin/")


def _may_look_at(path: str) -> bool:
    if not _looked_at:
        return True
    plain = path.startswith(_looked_at) and ".." not in path and "\0" not in path
    return plain and os.path.realpath(path).startswith(_looked_at)


def _is_script(path: str) -> bool:
    try:
        # Files under /proc call themselves regular and empty, and reading some of them blocks.
        if not os.path.isfile(path) or not os.path.getsize(path):
            return False
        with open(path, "rb", buffering=0) as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def _check_middlewares(policy: Policy, report: Report) -> None:
    if len(policy.middlewares) > MAX_MIDDLEWARES:
        report.error("network_middlewares", f"more than {MAX_MIDDLEWARES} entries", "remove some")
        return
    orders: dict[int, str] = {}
    for entry in policy.middlewares:
        at = child("network_middlewares", entry.key)
        if (first := orders.setdefault(entry.order, entry.key)) != entry.key:
            message = f"order {entry.order} is also that of {quoted(first)}"
            report.error(f"{at}.order", message, "give each entry an order of its own")
        if not entry.middleware:
            report.error(f"{at}.middleware", "no middleware is named", "write openshell/regex")
        if entry.middleware == "openshell/regex" and entry.config not in ({}, {"mode": "redact"}):
            message = "openshell/regex takes only mode: redact"
            report.error(f"{at}.config", message, "remove the rest")
        if _check_selection(entry, f"{at}.endpoints", report) and entry.on_error == "fail_closed":
            _check_skipped(entry, policy, at, report)


def _check_selection(entry: Middleware, at: str, report: Report) -> bool:
    if not entry.include:
        report.error(f"{at}.include", "no host is selected", "list hosts in endpoints.include")
    if len(entry.include) + len(entry.exclude) > MAX_MIDDLEWARE_HOSTS:
        report.error(at, f"more than {MAX_MIDDLEWARE_HOSTS} host patterns", "use wildcards")
        return False
    for name, patterns in (("include", entry.include), ("exclude", entry.exclude)):
        for n, pattern in enumerate(patterns):
            fault = "braces are not allowed" if "{" in pattern else glob_fault(pattern, DOTTED)
            if fault or not pattern:
                message = f"{quoted(pattern)} is not a host pattern: {fault or 'it is empty'}"
                report.error(f"{at}.{name}[{n}]", message, "list each host or wildcard on its own")
            elif re.search(r"/|^[^:]*:[^:]*$", pattern):
                message = f"{quoted(pattern)} matches nothing: it is not a host name"
                report.warn(f"{at}.{name}[{n}]", message, "leave out the scheme, port and path")
            elif pattern == "*":
                message = "* matches only a name with no dot in it"
                report.warn(f"{at}.{name}[{n}]", message, 'for every host, write "**"')
    return True


def _check_skipped(entry: Middleware, policy: Policy, at: str, report: Report) -> None:
    for endpoint in (endpoint for rule in policy.rules for endpoint in rule.endpoints):
        if (
            endpoint.tls == "skip"
            and any(hosts_overlap(pattern, endpoint.host) for pattern in entry.include if pattern)
            and not any(host_matches(pattern, endpoint.host) for pattern in entry.exclude)
        ):
            report.error(
                f"{at}.endpoints",
                f"this selects the tls: skip endpoint at {endpoint.origin}, which it could not see",
                "exclude that host, remove tls: skip, or set on_error: fail_open",
            )
