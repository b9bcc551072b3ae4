import os
import re
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from nacre.sdk import NacreError, Sandbox
from tests.lab import need
from tests.lab.postgres import database_of, sql

PROFILE = """
id: tracker
display_name: Tracker
credentials:
  - {name: token, env_vars: [TRACKER_TOKEN], auth_style: bearer, header_name: authorization}
endpoints:
  - {host: tracker.example, port: 443, protocol: rest, enforcement: enforce, access: read-only}
binaries: [/usr/bin/curl]
"""


def allowing(host):
    rule = {"binaries": [{"path": Path(need("curl"))}], "endpoints": [{"host": host, "port": 443}]}
    return {"version": 1, "network_policies": {"docs": rule}}


def test_with_deletes_the_sandbox_even_after_an_error(client):
    with pytest.raises(KeyError), Sandbox("brief", labels={"a": "b"}, client=client) as box:
        assert client.sandboxes("a=b") == [box.info()]
        assert (box.info().name, box.info().phase) == ("brief", "Ready")
        with pytest.raises(NacreError, match="exists"), Sandbox("brief", client=client):
            pass
        assert box.exec(["true"]).exit_code == 0
        raise KeyError
    assert client.sandboxes("a=b") == []


def test_files_last_through_stop_and_start(box):
    box.exec(["tee", "kept"], stdin="text")
    assert box.stop().phase == "Stopped"
    with pytest.raises(NacreError) as refused:
        box.exec(["true"])
    assert refused.value.code == "FAILED_PRECONDITION"
    assert box.set_policy(allowing("later.example")) > 1
    assert [step().phase for step in (box.start, box.suspend, box.resume)] == [
        "Ready",
        "Suspended",
        "Ready",
    ]
    assert box.exec(["cat", "kept"]).stdout == "text"


def test_a_host_folder_is_shared(client, user):
    with Sandbox(workdir=user.work, client=client) as box:
        box.exec(["tee", "made"], stdin="inside")
    assert (user.work / "made").read_text() == "inside"


def test_a_sandbox_that_cannot_start_leaves_nothing(client, user):
    before = client.sandboxes()
    bad = user.policy("version: 1\nnetwork_polices: {}\n")
    for options, said in [
        ({"policy": bad}, rf"{bad.name}:2: .*unknown field"),
        ({"policy": "absent.yaml"}, "absent.yaml: .*No such file"),
        ({"workdir": user.work / "absent"}, "absent"),
        ({"providers": ["absent"]}, "absent"),
    ]:
        with pytest.raises(NacreError, match=said):
            Sandbox(client=client, **options).create()
    assert client.sandboxes() == before


def test_files_go_there_and_back(box, tmp_path):
    tree = tmp_path / "tree"
    (tree / "bin").mkdir(parents=True)
    (tree / "bin/tool").write_bytes(content := os.urandom(3 << 20))
    (tree / "bin/tool").chmod(0o750)
    (tree / "link").symlink_to("bin/tool")
    os.mkfifo(tree / "pipe")

    assert box.upload(tree, "copy") == ["pipe: not a file, a folder or a link"]
    assert box.download("copy", tmp_path / "back") == []
    assert (tmp_path / "back/link").readlink() == Path("bin/tool")
    assert (tmp_path / "back/link").read_bytes() == content
    assert (tmp_path / "back/bin/tool").stat().st_mode & 0o777 == 0o750

    assert box.upload(tree / "bin/tool") == box.download("tool", tmp_path) == []
    assert (tmp_path / "tool").read_bytes() == content


def test_a_failed_transfer_says_why(box, tmp_path):
    (tmp_path / "large").write_bytes(bytes(8 << 20))
    with pytest.raises(FileNotFoundError):
        box.upload(tmp_path / "absent")
    with pytest.raises(NacreError, match="/usr"):
        box.upload(tmp_path / "large", "/usr")
    with pytest.raises(NacreError, match="absent"):
        box.download("absent", tmp_path / "back")
    assert not (tmp_path / "back").exists()


def test_a_policy_is_in_force_when_it_is_set_and_events_show_it(client, serve):
    server = serve("docs.example")
    curl = [need("curl"), "-fsS", server.url]
    with Sandbox(policy=allowing("other.example"), client=client) as box:
        with box.events(follow=True) as live:
            assert box.exec(curl).exit_code != 0
            denial = next(event for event in live if event.ocsf.get("action") == "Denied")
            assert denial.ocsf["dst_endpoint"]["domain"] == "docs.example"

            assert box.set_policy(allowing("docs.example")) == 2
            assert box.exec(curl).exit_code == 0
            assert any(event.ocsf.get("action") == "Allowed" for event in live)

        assert denial in list(box.events(since=denial.time - timedelta(seconds=1)))
        assert denial not in list(box.events(after=denial.sequence))
        assert list(box.events(since=datetime.now() + timedelta(minutes=1))) == []
        assert len(list(box.events(limit=1))) == 1

        assert box.set_policy(box.policy().text) == 2
        assert box.set_policy(box.policy(1).text) == 3
        assert box.exec(curl).exit_code != 0


def test_a_damaged_event_says_so_and_hides_no_other(client, user):
    with Sandbox(client=client) as box:
        first = f"sandbox = '{box.info().id}' AND position = 1"
        sql(database_of(user), f"UPDATE events SET body = 'junk' WHERE {first}")
        damaged, *rest = box.events()

    assert "cannot be read" in damaged.message and damaged.ocsf == {}
    assert rest and all(event.ocsf for event in rest)


def test_a_provider_is_attached_rotated_and_detached(box, client, serve):
    server = serve("tracker.example")
    curl = ["sh", "-c", f'curl -fsS -H "Authorization: Bearer $TRACKER_TOKEN" {server.url}']
    assert client.import_profile(PROFILE) == "tracker"
    made = client.create_provider("work", "tracker", {"TRACKER_TOKEN": "made-up-token-one"})
    assert made.credential_keys == ("TRACKER_TOKEN",)
    assert made in client.providers()

    box.attach_provider("work")
    assert "tracker.example" in box.policy(full=True).text
    assert "made-up" not in box.exec(["env"]).stdout
    assert box.exec(curl).exit_code == 0
    client.update_provider("work", {"TRACKER_TOKEN": "made-up-token-two"})
    assert box.exec(curl).exit_code == 0
    box.detach_provider("work")
    assert box.exec(curl).exit_code != 0

    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == ["Bearer made-up-token-one", "Bearer made-up-token-two"]
    client.delete_provider("work")
    assert made not in client.providers()


def test_the_programs_in_the_manual_run(user, serve):
    server = serve("example.com")
    page = (Path(__file__).parents[2] / "docs/sdk.md").read_text()
    program = "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page))
    result = user.bare(sys.executable, "-c", program, env={"GITHUB_TOKEN": "made-up-github-token"})
    assert (result.returncode, result.stderr) == (0, "")
    assert len(server.requests) == 1


def test_a_policy_is_never_ignored_for_that_of_a_sandbox_that_exists(client, box):
    with pytest.raises(NacreError, match="not created yet"):
        Sandbox(box.name, policy={"version": 1}, client=client).exec(["true"])
    assert Sandbox(box.name, client=client).exec(["pwd"], cwd=Path("/tmp")).stdout == "/tmp\n"
