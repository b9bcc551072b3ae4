"""The flags of `nacre policy update`, as merge operations in the order in which they apply."""

import argparse
from typing import TYPE_CHECKING, Any, NoReturn

from nacre._cli import commands, output
from nacre._cli.parser import Once

if TYPE_CHECKING:
    from nacre._api import pb

_ENDPOINT = "HOST:PORT[:ACCESS[:PROTOCOL[:ENFORCEMENT[:OPTIONS]]]]"
_REQUEST = "HOST:PORT[,PORT]:METHOD:PATH"
_CHOICES = {
    "access": ("read-only", "read-write", "full"),
    "protocol": ("tcp", "rest", "websocket", "sql"),
    "enforcement": ("enforce", "audit"),
}
# Each option, and the protocols that it needs, if any.
_OPTIONS = {
    "allow-uninspected-credentials": (),
    "websocket-credential-rewrite": ("rest", "websocket"),
    "request-body-credential-rewrite": ("rest",),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for flag, metavar, about in (
        ("--add-endpoint", "SPEC", f"let each --binary reach {_ENDPOINT}"),
        ("--remove-endpoint", "HOST:PORT", "remove this from every rule"),
        ("--remove-rule", "KEY", "remove a rule"),
        ("--add-allow", "SPEC", f"allow the requests {_REQUEST}"),
        ("--add-deny", "SPEC", f"deny the requests {_REQUEST}"),
        ("--binary", "PATH", "a program for the endpoint, or each one of the rule being edited"),
    ):
        commands.add_repeatable(parser, flag, metavar, about)
    add = parser.add_argument
    add("--any-binary", action="store_true", help="instead of --binary: every program")
    about = "the rule to edit, or the key for one added endpoint"
    add("--rule-name", metavar="KEY", action=Once, help=about)
    add(
        "--endpoint-path",
        metavar="GLOB",
        action=Once,
        help="which endpoint to edit, if several fit",
    )


def operations(args: argparse.Namespace) -> list["pb.PolicyMergeOperation"]:
    from nacre._api import pb

    _check_together(args)
    found: list[Any] = [{"add_rule": _added(args, spec)} for spec in args.add_endpoint]
    for spec in args.remove_endpoint:
        host, _, port = spec.rpartition(":")
        place = {"host": _host(spec, host.strip("[]")), "port": _port(spec, port)}
        found.append({"remove_endpoint": place})
    found += [{"remove_rule": {"rule_name": key}} for key in args.remove_rule]
    for spec in args.add_allow:
        target, matcher = _request(args, spec)
        found.append({"add_allow_rules": {"target": target, "rules": [{"allow": matcher}]}})
    for spec in args.add_deny:
        target, matcher = _request(args, spec)
        found.append({"add_deny_rules": {"target": target, "deny_rules": [matcher]}})
    return [pb.PolicyMergeOperation(**each) for each in found]


def _check_together(args: argparse.Namespace) -> None:
    """A flag that would have no effect is refused: beside a removal, it would seem to limit it."""
    adds, appends = args.add_endpoint, args.add_allow + args.add_deny
    programs, named = args.binary or args.any_binary, args.rule_name is not None
    if not (adds or appends or args.remove_endpoint or args.remove_rule):
        args.error("give an edit, such as --add-endpoint")
    if adds and appends:
        args.error("--add-allow and --add-deny cannot be used with --add-endpoint")
    if args.binary and args.any_binary:
        args.error("give --binary or --any-binary, not both")
    if not all(args.binary):
        args.error("--binary is empty")
    if named and len(adds) > 1:
        args.error("--rule-name takes only one --add-endpoint")
    if appends and not (named and programs):
        args.error("--add-allow and --add-deny need --rule-name, and --binary or --any-binary")
    if (programs or named) and not (adds or appends):
        args.error("--binary, --any-binary and --rule-name go only with the --add flags")
    if args.endpoint_path is not None and not appends:
        args.error("--endpoint-path goes only with --add-allow and --add-deny")


def _refuse(spec: str, why: str) -> NoReturn:
    raise output.Failure(f"{spec!r}: {why}")


def _host(spec: str, host: str) -> str:
    if not host or "/" in spec.partition(":")[0] or "://" in spec or host != "".join(host.split()):
        _refuse(spec, "begin with a host and a port, as in example.org:443")
    return host.lower()


def _port(spec: str, port: str) -> int:
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        _refuse(spec, "the port must be a number from 1 to 65535")
    return int(port)


def _added(args: argparse.Namespace, spec: str) -> dict[str, Any]:
    from nacre._api import pb
    from nacre._api.fields import fill
    from nacre._policy.hosts import rule_key

    parts = spec.split(":", 5)
    if spec.startswith("["):
        _refuse(spec, "an IPv6 address cannot be written here: use `nacre policy set`")
    if len(parts) < 2 or not parts[-1]:
        _refuse(spec, f"write {_ENDPOINT}, with no colon at the end")
    host, port = _host(spec, parts[0]), _port(spec, parts[1])
    endpoint: dict[str, Any] = {"host": host, "port": port}
    given = {name: word for name, word in zip(_CHOICES, parts[2:5], strict=False) if word}
    for name, word in given.items():
        if word not in _CHOICES[name]:
            _refuse(spec, f"the {name} must be one of {', '.join(_CHOICES[name])}")
    protocol = given.get("protocol", "")
    if "enforcement" in given and not protocol:
        _refuse(spec, "enforcement needs a protocol")
    if protocol == "tcp" and len(given) > 1:
        _refuse(spec, "tcp takes neither access nor enforcement")
    for option in parts[5].split(",") if len(parts) > 5 else ():
        if option.startswith("allowed-ip=") and option != "allowed-ip=":
            endpoint.setdefault("allowed_ips", []).append(option.partition("=")[2])
        elif option not in _OPTIONS:
            _refuse(spec, f"the options are allowed-ip=CIDR, {', '.join(_OPTIONS)}")
        elif _OPTIONS[option] and protocol not in _OPTIONS[option]:
            _refuse(spec, f"{option} needs the protocol {' or '.join(_OPTIONS[option])}")
        else:
            endpoint[option.replace("-", "_")] = True
    key = rule_key(host, port) if args.rule_name is None else args.rule_name
    binaries = [{"path": path} for path in (["/**"] if args.any_binary else args.binary)]
    rule = pb.NetworkPolicyRule()
    for field in fill(rule, {"name": key, "endpoints": [endpoint | given], "binaries": binaries}):
        _refuse(spec, f"{field} is not supported")
    return {"rule_name": key, "rule": rule}


def _request(args: argparse.Namespace, spec: str) -> tuple[dict[str, Any], dict[str, str]]:
    parts = spec.split(":", 3)
    if len(parts) < 4 or not parts[2]:
        _refuse(spec, f"write {_REQUEST}")
    host, ports, method, path = parts
    if path != "**" and not path.startswith(("/", "**/")):
        _refuse(spec, "the path must start with / or **/, or be **")
    target = {
        "rule_name": args.rule_name,
        "host": _host(f"{host}:{ports}", host),
        "ports": [_port(spec, port) for port in ports.split(",")],
        "path": args.endpoint_path,
        "binaries": [{"path": binary} for binary in args.binary],
        "any_binary": args.any_binary,
    }
    return target, {"method": method.upper(), "path": path}
