"""Small policies for tests, written as dictionaries and loaded through the real parser."""

from pathlib import Path

import pytest
import yaml

from nacre._policy.decide import Engine, Route
from nacre._policy.identity import Caller
from nacre._policy.load import parse_policy
from nacre._policy.model import Origin, Policy, PolicyError

HOST = "api.example.org"
CURL = Caller("/usr/bin/curl")
PYTHON = Caller("/usr/bin/python3.11")
REST = {"protocol": "rest", "enforcement": "enforce"}
EVERY_FIELD = Path(__file__).with_name("every_field.yaml").read_text()


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data):
        return True


def endpoint(**fields):
    """On HOST:443, unless it says otherwise. `...` leaves a field out."""
    return present({"host": HOST, "port": 443} | fields)


def present(fields):
    return {name: value for name, value in fields.items() if value is not ...}


def rest(**fields):
    return endpoint(**REST | fields)


def allow(method, path, **more):
    return {"allow": {"method": method, "path": path, **more}}


def rule(*endpoints, binaries=(CURL.path,)):
    return {"endpoints": list(endpoints), "binaries": [{"path": path} for path in binaries]}


def network(**rules):
    return {"version": 1, "network_policies": rules}


def only(*endpoints, **options):
    """A policy with one rule, named `api`."""
    return network(api=rule(*endpoints, **options))


def text(document):
    if isinstance(document, str):
        return document
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000)


def load(document):
    return parse_policy(text(document), "policy.yaml")[0]


def warnings(document):
    return parse_policy(text(document), "policy.yaml")[1]


def errors(document, parse=parse_policy):
    with pytest.raises(PolicyError) as caught:
        parse(text(document), "policy.yaml")
    return [problem for problem in caught.value.problems if not problem.warning]


def connect(document, host=HOST, port=443, caller=CURL, links=None):
    return Engine(load(document), links or {}).connect(caller, host, port)


def connects(*args, **options):
    return isinstance(connect(*args, **options), Route)


def judge(route, request):
    """The verdict on a request such as `GET /a?b=c`."""
    method, target = request.split(" ")
    path, mark, query = target.partition("?")
    return route.request(method, path, query if mark else None)


def forwarded(route, *requests):
    return [request for request in requests if judge(route, request).forward]


def line_of(field, document):
    """The line of a field, or of the nearest thing around it, as PyYAML's own tree has it."""
    node = yaml.compose(text(document), yaml.CSafeLoader)
    line = node.start_mark.line
    for step in field.replace("[", ".").replace("]", "").split("."):
        if isinstance(node, yaml.SequenceNode):
            marked = node = node.value[int(step)]
        elif pairs := [pair for pair in node.value if pair[0].value == step]:
            marked, node = pairs[0]
        else:
            break
        line = marked.start_mark.line
    return line + 1


def meaning(value):
    """A policy without its origins, and with its rules in key order."""
    if isinstance(value, Origin):
        return None
    if isinstance(value, Policy):
        value = value._replace(rules=tuple(sorted(value.rules)))
    return [meaning(item) for item in value] if isinstance(value, tuple) else value
