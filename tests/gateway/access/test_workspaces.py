"""A workspace's life, its members, and the record of denials."""

import asyncio
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from nacre._api import pb
from nacre._gateway.access import denials
from nacre._gateway.access.workspaces import Workspace, Workspaces
from nacre._gateway.config import Config
from nacre._gateway.errors import Denied, FailedPrecondition
from nacre._gateway.rpc import Caller
from nacre._gateway.sandboxes.streams import sent
from nacre._gateway.store import Store
from nacre._gateway.store.database import Database
from nacre._gateway.templates import Template
from tests.gateway.access.office import POLICY, Person, provider
from tests.lab.gateway import eventually
from tests.ocsf_schema import faults

DENIED = "PERMISSION_DENIED"


def names(person):
    return [each.metadata.name for each in person.call("ListWorkspaces").workspaces]


def test_people_see_only_their_own_and_nobody_is_in_default_by_themselves(office):
    assert names(office.person("pat")) == ["default", "red", "blue"]
    assert (names(office.person("uma")), names(office.person("new"))) == (["red"], [])
    assert office.person("uma", "default").outcome("ListSandboxes")[0] == DENIED
    code, message = office.person("pat").outcome("DeleteWorkspace", name="default")
    assert (code, "cannot be deleted" in message) == ("FAILED_PRECONDITION", True)


def test_a_denial_does_not_tell_whether_a_workspace_exists(office):
    there, not_there = (
        office.person("uma", at).outcome("ListSandboxes") for at in ("blue", "teal")
    )
    assert there == (DENIED, not_there[1].replace("teal", "blue")) and not_there[0] == DENIED
    pat = office.person("pat", "teal")
    assert pat.outcome("DeleteSandbox", name="box", allow_missing=True)[0] == "NOT_FOUND"
    assert pat.outcome("CreateProvider", provider=provider("hub"))[0] == "NOT_FOUND"


@pytest.mark.parametrize("name", ["", "Red", "a--b", "-a", "a-", "a.b", "a\n", "a" * 20, "é"])
def test_a_bad_name_is_refused(office, name):
    assert office.person("pat").outcome("CreateWorkspace", name=name)[0] == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("subject", "role"),
    [("", 1), (" a", 1), ("a\n", 1), ("a\0", 1), ("a" * 256, 1), ("a", 0), ("a", 3)],
)
def test_a_bad_member_is_refused(office, subject, role):
    code, _ = office.person("ada").outcome(
        "AddWorkspaceMember", principal_subject=subject, role=role
    )
    assert code == "INVALID_ARGUMENT"


def test_only_an_empty_one_is_deleted_and_its_successor_inherits_nothing(office, green):
    gus = office.person("gus", "green")
    gus.launch("box")
    gus.call("CreateProvider", provider=provider("hub"))
    gus.call("CreateSandboxTemplate", template={"metadata": {"name": "small"}})
    gus.call("PutProfiles", profiles=[{"text": "id: bugs\ndisplay_name: Bugs\n"}])
    gus.call("SetBoundary", policy={"text": POLICY}, of_workspace=True)
    assert green.outcome("CreateWorkspace", name="green")[0] == "ALREADY_EXISTS"
    for kind, call, fields in (
        ("sandbox", "DeleteSandbox", {"name": "box"}),
        ("provider", "DeleteProvider", {"name": "hub"}),
        ("template", "DeleteSandboxTemplate", {"name": "small"}),
        ("profile", "DeleteProviderProfile", {"id": "bugs"}),
    ):
        code, message = green.outcome("DeleteWorkspace", name="green")
        assert (code, f"{kind} (1)" in message) == ("FAILED_PRECONDITION", True)
        gus.call(call, **fields)

    green.call("DeleteWorkspace", name="green")
    green.call("CreateWorkspace", name="green")
    green.admit("auth0|gil")
    office.restart()

    members = green.call("ListWorkspaceMembers").members
    assert [each.principal_subject for each in members] == ["auth0|gil"]
    assert office.person("auth0|gil", "green").outcome("ListSandboxes")[0] == "OK"
    assert gus.outcome("ListSandboxes")[0] == DENIED
    assert green.outcome("GetBoundary", of_workspace=True)[0] == "NOT_FOUND"


def test_a_create_and_a_delete_never_both_succeed(office):
    pat = office.person("pat", "teal")
    with ThreadPoolExecutor(2) as pool:
        for turn in range(30):
            pat.call("CreateWorkspace", name="teal")
            calls = [
                lambda: pat.outcome("CreateProvider", provider=provider("hub"))[0],
                lambda: pat.outcome("DeleteWorkspace", name="teal")[0],
            ]
            order = -1 if turn % 2 else 1
            made, deleted = list(pool.map(lambda call: call(), calls[::order]))[::order]
            assert (made, deleted) in (("OK", "FAILED_PRECONDITION"), ("NOT_FOUND", "OK"))
            if made == "OK":
                pat.call("DeleteProvider", name="hub")
                pat.call("DeleteWorkspace", name="teal")


def test_what_is_stored_while_a_delete_looks_keeps_the_workspace(tmp_path, monkeypatch):
    async def scenario(store):
        events, by = SimpleNamespace(emit=lambda *_: None), Caller("pat", local=True)
        parts = {"config": Config(1), "store": store, "lock": asyncio.Lock(), "events": events}
        workspaces, read = Workspaces(SimpleNamespace(**parts)), store.read
        await workspaces.create(Workspace(name="teal"), by)

        async def read_and_fall_behind(query):
            found = await read(query)
            monkeypatch.undo()
            with workspaces.changing("teal"):
                late = Template(name="late", workspace="teal", environment="", cpu="", memory="")
                await store.put(late)
            return found

        monkeypatch.setattr(store, "read", read_and_fall_behind)
        with pytest.raises(FailedPrecondition, match=r"template \(1\)"):
            await workspaces.delete("teal", by)
        assert await store.all(Workspace, "") == [workspaces.get("teal")]

    with contextlib.closing(Database(tmp_path / "gateway.db")) as database:
        asyncio.run(scenario(Store(database)))


def test_removing_a_member_ends_their_streams_and_commands_and_nobody_elses(office, green):
    green.launch("box")
    over, box = threading.Event(), {"sandbox": "box"}
    listener = (
        "import socket; s = socket.create_server(('127.0.0.1', 8000)); print(flush=True); "
        "c = s.accept()[0]; c.send(b'hi'); c.recv(1)"
    )

    def opened(person, name, **fields):
        def requests():
            yield request
            over.wait()

        request = person.request(name, **fields)
        return person.begin(name, request if "sandbox" in fields else requests())

    def running():
        return green.sh("box", "cat /proc/[0-9]*/comm").split().count("yes")

    gil, gus = office.person("gil", "green"), office.person("gus", "green")
    here = box | {"workspace_scope": gil.scope}
    server = opened(gus, "ExecSandbox", command=["python3", "-c", listener], **box)
    next(server)
    streams = [
        opened(gil, "WatchSandbox", follow_status=True, **box),
        opened(gil, "ListEvents", follow=True, **box),
        opened(gil, "RunProcess", attach=here),
        opened(gil, "ForwardTcp", init=box | gil.scope | {"tcp": {"port": 8000}}),
        opened(gil, "RunProcess", exec=here | {"command": ["yes"]}),  # whose output nobody reads
    ]
    kept = opened(gus, "WatchSandbox", follow_status=True, **box)
    for stream in (*streams, kept):
        next(stream)
    eventually(running)

    gus.call("RemoveWorkspaceMember", principal_subject="gil")

    eventually(lambda: not running())
    for stream in streams:
        with pytest.raises(grpc.RpcError, match="no longer a member of workspace 'green'"):
            list(stream)
    gus.call("SuspendSandbox", name="box")
    assert any(each.sandbox.status.phase == pb.SANDBOX_PHASE_SUSPENDED for each in kept)
    over.set()


def test_the_work_behind_a_stream_ends_though_nobody_reads_it():
    removed, ended = asyncio.Event(), asyncio.Event()

    async def work(send):
        try:
            while True:
                await send("more")
        finally:
            ended.set()

    async def removal(_):
        await removed.wait()
        raise Denied

    async def read():
        replies = sent(work, removal)
        await anext(replies)
        removed.set()
        await ended.wait()
        return [reply async for reply in replies]

    with pytest.raises(Denied):
        asyncio.run(read())


def test_denials_are_recorded_but_a_flood_of_them_is_not(office):
    mallory = office.person("mallory", "red\n\x1b")
    for _ in range(130):
        assert mallory.outcome("DeleteSandbox", name="box")[0] == DENIED

    events = [e for batch in office.call("ListEvents", gateway_log=True) for e in batch.events]
    events = [e for e in events if e.message.startswith("API:CALL [MED] DENIED user:mallory ")]
    records = [json.loads(event.ocsf) for event in events]
    assert [record["unmapped"]["count"] for record in records] == [*range(1, 51), 64, 128]
    assert (records[0]["class_uid"], records[0]["api"]["operation"]) == (6003, "DeleteSandbox")
    assert faults(records[0]) == [] and events[0].message.isprintable()


def test_many_subjects_together_cannot_flood_the_log_either():
    stored = []
    change = SimpleNamespace(commit=lambda: asyncio.sleep(0))
    gateway = SimpleNamespace(
        store=SimpleNamespace(change=lambda: change),
        events=SimpleNamespace(add=lambda *event: stored.append(event)),
    )

    async def flood():
        log = denials.Denials(gateway)
        for number in range(5000):
            await log.record(f"user{number}", "GetSandbox", "red", "no")

    asyncio.run(flood())
    assert len(stored) == 1003


def test_whoami_reports_what_the_token_says(office):
    me = office.person("ned", scopes=["sandbox:read"]).call("GetCurrentUser")
    assert (me.subject, me.identity_provider) == ("ned", "oidc")
    assert (me.roles, me.scopes) == (["visitor"], ["sandbox:read"])


def test_a_certificate_can_be_a_users_and_passes_for_no_member_from_single_sign_on(office):
    office.kill()
    office.serve(office.settings.partition("[console]")[0])
    try:
        issued = office.cli("gateway", "issue-certificate", "ada", "--role", "user", "--out", "ada")
        assert issued.returncode == 0, issued.stderr
        pair = ((office.work / "ada" / name).read_bytes() for name in ("tls.key", "tls.crt"))
        credentials = grpc.ssl_channel_credentials(office.ca.read_bytes(), *pair)
        with grpc.secure_channel(office.address, credentials) as channel:
            ada = Person(channel, None, "red")
            assert ada.call("GetCurrentUser").roles == ["openshell-user"]
            assert ada.outcome("ListSandboxes")[0] == DENIED
            member = {"principal_subject": "ada", "role": pb.WORKSPACE_ROLE_USER}
            office.call("AddWorkspaceMember", workspace_scope=ada.scope, **member)
            assert ada.outcome("ListSandboxes")[0] == "OK"
            assert ada.outcome("DeleteProvider", name="none")[0] == DENIED
    finally:
        office.restart()
    assert office.person("ada").outcome("DeleteProvider", name="none")[0] == "NOT_FOUND"
