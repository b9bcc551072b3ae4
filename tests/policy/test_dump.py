import pytest

from nacre._policy.compose import allow_rule, default_policy, extend
from nacre._policy.dump import dump_policy
from nacre._policy.load import load_policy
from nacre._policy.model import Origin, PathGrant
from tests.policy.build import EVERY_FIELD, load, meaning
from tests.samples import samples


def test_each_grant_is_printed_with_its_origin():
    base = load("version: 1\nfilesystem_policy:\n  include_workdir: true\n  read_only:\n  - /usr")
    policy = extend(base, [allow_rule("a.org")], [PathGrant("/out", True, Origin("--rw out"))])
    assert dump_policy(policy).splitlines() == [
        "version: 1  # policy.yaml:1",
        "filesystem_policy:",
        "  include_workdir: true",
        "  read_only:",
        "    - /usr  # policy.yaml:5",
        "  read_write:",
        "    - /out  # --rw out",
        "landlock:",
        "  compatibility: best_effort",
        "network_policies:",
        "  allow_a_org_443:  # --allow a.org",
        "    endpoints:",
        "      - host: a.org  # --allow a.org",
        "        port: 443",
        "    binaries:",
        '      - path: "/**"  # --allow a.org',
    ]


def test_every_field_reads_back():
    policy = load(EVERY_FIELD)
    assert [endpoint.max_body_bytes for endpoint in policy.rules[1].endpoints[3:6]] == [7, 8, 9]
    assert meaning(load(dump_policy(policy))) == meaning(policy)


def test_the_samples_read_back():
    for name, path in samples("policies/*.yaml").items():
        if "mcp-conformance" not in name:
            policy, _ = load_policy(str(path))
            assert meaning(load(dump_policy(policy))) == meaning(policy), name


@pytest.mark.parametrize("end", ["\n", "\r", "\x85", "\u2028"])
def test_a_path_or_origin_cannot_add_a_line(end):
    path = f"/a{end}    - /secret"
    policy = extend(default_policy(), paths=[PathGrant(path, False, Origin(f"--ro {path}"))])
    assert {grant[:2] for grant in load(dump_policy(policy)).paths} == {
        grant[:2] for grant in policy.paths
    }
