"""Checks what a caller wants to run."""

import re
from collections.abc import Mapping, Sequence

from nacre._api import pb
from nacre._drivers.limits import parse_limits
from nacre._drivers.spec import DriverError
from nacre._gateway.errors import Denied, Invalid
from nacre._gateway.requests import only
from nacre._gateway.rpc import Caller
from nacre._gateway.sandboxes.record import HostFacts
from nacre._policy.report import quoted

_MAX_ARGUMENTS = 1024
_MAX_VARIABLES = 128
_MAX_ONE = 128 << 10  # the kernel's limit on an argument, or a variable with its name
_MAX_TOGETHER = 256 << 10
_MAX_PATH = 4096
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PICKLED_FUNCTION = "OPENSHELL_PYFUNC_B64"  # how OpenShell's SDK sends `exec_python` its work


def checked_command(words: Sequence[str]) -> tuple[str, ...]:
    if len(words) > _MAX_ARGUMENTS:
        raise Invalid(f"a command has at most {_MAX_ARGUMENTS} words")
    if words and not words[0]:
        raise Invalid("the command's first word is empty")
    _check_strings("the command", words)
    return tuple(words)


def checked_environment(variables: Mapping[str, str]) -> dict[str, str]:
    if len(variables) > _MAX_VARIABLES:
        raise Invalid(f"an environment has at most {_MAX_VARIABLES} variables")
    for name in variables:
        if not _VARIABLE.fullmatch(name):
            raise Invalid(f"{quoted(name)} cannot name a variable: use letters, digits and '_'")
        if name.startswith("OPENSHELL_") and name != _PICKLED_FUNCTION:
            raise Invalid(f"{quoted(name)}: variables that begin with OPENSHELL_ are reserved")
    _check_strings("the environment", [f"{name}={value}" for name, value in variables.items()])
    return dict(variables)


def checked_path(path: str) -> str:
    if "\0" in path or len(path.encode()) > _MAX_PATH:
        raise Invalid(f"a path has at most {_MAX_PATH} bytes, and none of them is NUL")
    return path


def checked_limits(cpu: str, memory: str) -> tuple[str, str]:
    try:
        parse_limits(cpu or None, memory or None, None)
    except DriverError as error:
        raise Invalid(str(error)) from None
    return cpu, memory


def inline_limits(template: pb.SandboxTemplate) -> tuple[str, str]:
    """`resources` is shaped as in Kubernetes: {"limits": {"cpu": "2", "memory": "4Gi"}}."""
    only(template, "environment", "resources", "image", "driver_config")
    fields = template.resources.fields
    limits = fields["limits"].struct_value.fields if "limits" in fields else {}
    if (
        set(fields) != ({"limits"} if limits else set())
        or not set(limits) <= {"cpu", "memory"}
        or not all(value.string_value for value in limits.values())
    ):
        raise Invalid("resources can hold only limits.cpu and limits.memory, each as a string")
    given = {name: value.string_value for name, value in limits.items()}
    return checked_limits(given.get("cpu", ""), given.get("memory", ""))


def host_facts(host: pb.HostContext, caller: Caller) -> HostFacts:
    if not caller.local:
        raise Denied("only a caller on the gateway's Unix socket can use that machine's files")
    if host.workdir and not host.workdir.startswith("/"):
        raise Invalid(f"the work folder {quoted(host.workdir)} is not an absolute path")
    environ = checked_environment(host.environment)
    _check_strings("the list of inputs", host.inputs)
    if not all(checked_path(path).startswith("/") for path in host.inputs):
        raise Invalid("each of the inputs must be an absolute path")
    inputs = tuple(host.inputs)
    return HostFacts(environ, checked_path(host.workdir), host.allow_broad_workdir, inputs)


def _check_strings(what: str, strings: Sequence[str]) -> None:
    sizes = [len(string.encode()) for string in strings]
    if max(sizes, default=0) >= _MAX_ONE or sum(sizes) > _MAX_TOGETHER:
        raise Invalid(
            f"{what} is too large: the limits are {_MAX_ONE >> 10} KiB for each part, "
            f"and {_MAX_TOGETHER >> 10} KiB in all"
        )
    if any("\0" in string for string in strings):
        raise Invalid(f"{what} cannot hold a NUL character")
