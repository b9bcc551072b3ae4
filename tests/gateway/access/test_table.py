"""Every call and every console route, by every kind of caller, on a real gateway."""

import contextlib
import json
import os
import signal

import httpx
import pytest
from openshell._proto import openshell_pb2, options_pb2

from nacre._api.methods import METHODS
from nacre._channel.link import connect_to, listen_at
from nacre._channel.local import Channel
from nacre._channel.message import ChannelError
from nacre._gateway.access.guard import guarded
from nacre._gateway.console.team import TeamSite
from tests.gateway.access.rows import (
    ADMIN,
    ANYONE,
    CALLS,
    HAS_ROLE,
    PLATFORM,
    ROUTES,
    SIGNED_IN,
    USER,
)
from tests.lab.oidc import SCOPES

# How far each caller gets in the workspace `red`, and who they are.
CALLERS = {
    "platform admin": (PLATFORM, "pat"),
    "workspace admin": (ADMIN, "ada"),
    "workspace user": (USER, "uma"),
    "admin of another workspace": (HAS_ROLE, "bob"),
    "signed in with no role": (SIGNED_IN, "ned"),
    "stranger": (ANYONE, None),
    "stranger with a forged token": (ANYONE, None),
    "another sandbox's supervisor": (ANYONE, None),
}


@pytest.fixture(scope="module")
def hello(office):
    """What the supervisor of blue's sandbox proves itself with, taken from that process itself."""
    sandbox = office.person("bob", "blue").call("GetSandbox", name="box").sandbox.metadata.id
    state = office.folder_of_state
    record = json.loads((state / "sandboxes" / sandbox / "run.json").read_text())
    office.kill()
    with listen_at(str(state / "supervisors.sock")) as listener:
        listener.setblocking(True)
        os.kill(int(record["supervisor"].split()[0]), signal.SIGUSR1)
        with contextlib.closing(Channel(listener.accept()[0].detach())) as channel:
            fields = dict(channel.receive().fields)
    office.serve(office.settings)
    assert fields["sandbox"] == sandbox
    return fields


def credential(office, hello, caller):
    if name := CALLERS[caller][1]:
        return office.token(name)
    if caller == "stranger with a forged token":  # an admin's claims under a user's signature
        return ".".join([*office.token("pat").split(".")[:2], office.token("uma").split(".")[2]])
    return None if caller == "stranger" else hello["token"]


def console(office, caller, token):
    """Signed in, for whoever can. Anyone else offers their token wherever it might be taken."""
    reach, name = CALLERS[caller]
    if reach >= HAS_ROLE:
        return office.console(name)
    if name:
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            office.console(name)
    page = office.provider.browser()
    page.base_url = page.headers["origin"] = office.provider.console_url
    if token:
        page.headers.update({"authorization": f"Bearer {token}", "nacre-key": token})
        page.cookies[TeamSite.cookie] = token
    return page


def test_every_call_and_console_route_has_a_row():
    assert {row.name for row in ROUTES} == set(object.__new__(TeamSite).answers())
    assert {row.name for row in CALLS} == set(METHODS)
    with pytest.raises(LookupError, match="has no row"):
        guarded("GetProviderCredentials", lambda call, request: None)


@pytest.mark.parametrize("caller", CALLERS)
def test_every_call_and_console_route_as_every_caller(office, hello, caller):
    reach, token = CALLERS[caller][0], credential(office, hello, caller)
    person, wrong = office.bearer(token), []
    refusal = "PERMISSION_DENIED" if reach else "UNAUTHENTICATED"
    for row in CALLS:
        code, message = person.outcome(row.name, **row.fields)
        if code != (row.answer if reach >= row.least else refusal):
            wrong.append((row.name, row.fields, code, message))
    refusal = 403 if reach >= HAS_ROLE else 401
    with contextlib.closing(console(office, caller, token)) as page:
        page.headers["nacre-workspace"] = "red"
        for row in ROUTES:
            with page.stream("POST", f"/api/{row.name}", json=row.fields) as reply:
                if reply.status_code != (row.answer if reach >= row.least else refusal):
                    wrong.append((row.name, row.fields, reply.status_code))
    assert not wrong, "\n".join(map(str, wrong))


def test_every_call_needs_its_scopes_and_no_other(office):
    people, wrong = {}, []

    def attempt(row, scopes):
        if (key := frozenset(scopes)) not in people:
            people[key] = office.person("pat", scopes=scopes)
        return people[key].outcome(row.name, **row.fields)

    for row in (row for row in CALLS if row.least <= PLATFORM):
        for scope in row.scopes.split():
            code, message = attempt(row, set(SCOPES) - {scope, "openshell:all"})
            if code != "PERMISSION_DENIED" or scope not in message:
                wrong.append((row.name, scope, code, message))
        if (got := attempt(row, row.scopes.split()))[0] != row.answer:
            wrong.append((row.name, got))
    assert not wrong


def test_the_rows_of_openshells_calls_are_those_in_its_descriptors():
    theirs = openshell_pb2.DESCRIPTOR.services_by_name["OpenShell"].methods_by_name
    plain = {row.name: row for row in reversed(CALLS) if row.name in theirs}
    assert len(plain) > 50
    for name, row in plain.items():
        rule = theirs[name].GetOptions().Extensions[options_pb2.authorization]
        roles = {"user": USER, "admin": ADMIN, "platform_admin": PLATFORM, "": SIGNED_IN}
        least = roles[rule.global_role or rule.workspace_role]
        least = ANYONE if rule.auth_mode == "unauthenticated" else least
        least = HAS_ROLE if name == "ListWorkspaces" else least  # it shows only the caller's
        assert (name, row.least, row.scopes) == (name, least, rule.scope)


def test_a_supervisor_speaks_only_for_its_own_sandbox(office, hello):
    def admitted(**changed):
        address = str(office.folder_of_state / "supervisors.sock")
        with contextlib.closing(Channel(connect_to(address))) as channel:
            channel.send("hello", **hello | changed)
            with contextlib.suppress(ChannelError):
                return channel.receive().kind == "orders"
        return False

    red = office.person("ada").call("GetSandbox", name="box").sandbox.metadata.id
    assert not admitted(sandbox=red)
    assert admitted()
    office.restart()  # so that the real one is called again
