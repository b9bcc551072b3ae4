"""Many sandboxes on one gateway."""

import os
from concurrent.futures import ThreadPoolExecutor

from nacre._api import pb
from nacre._gateway.sandboxes.fleet import _WAVE
from nacre.sdk import Client, Sandbox
from tests.gateway.test_serve import serving
from tests.lab import need


def test_a_fleet_outgrows_the_limit_on_descriptors_and_is_found_again(fresh_gateway):
    user = fresh_gateway
    serving(user, need("prlimit"), "--nofile=100:", user.program, "gateway", "serve")
    with ThreadPoolExecutor(4) as pool:
        boxes = list(pool.map(lambda _: user.create().metadata.name, range(_WAVE + 2)))
    assert len(os.listdir(f"/proc/{user.pid}/fd")) > 100
    user.restart()
    assert {user.run_in(name, "sh", "-c", "ulimit -Sn").stdout for name in boxes} == {"100\n"}
    phases = [box.status.phase for box in user.call("ListSandboxes").sandboxes]
    assert phases == [pb.SANDBOX_PHASE_READY] * len(boxes)


def test_a_change_that_one_of_several_refuses_names_its_workspace(fresh_gateway):
    user = fresh_gateway
    assert user.cli("workspace", "create", "--name", "team").returncode == 0
    endpoint = {"host": "api.github.com", "port": 443, "tls": "skip"}  # where a key must be added
    rule = {"endpoints": [endpoint], "binaries": [{"path": "/usr/bin/curl"}]}
    policy = user.policy({"version": 1, "network_policies": {"blind": rule}})
    words = "policy", "set", "--global", "--yes", "--policy", policy
    user.create("a")
    with Client(workspace="team", environ=user.env) as team:
        team.create_provider("hub", "github", {"GITHUB_TOKEN": "made-up-token"})
        with Sandbox("a", providers=["hub"], client=team):
            assert "found in sandbox 'team/a'" in user.cli(*words).stderr
    assert user.cli(*words).returncode == 0
