import contextlib

import pytest

from tests.gateway.access.office import Office
from tests.gateway.commands.conftest import cli  # noqa: F401
from tests.lab.oidc import Provider


@pytest.fixture(scope="package")
def office(lab, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(contextlib.closing(Provider(lab)))
        office = Office(lab, tmp_path_factory.mktemp("office"), provider)
        stack.callback(office.close)
        office.furnish()
        yield office


@pytest.fixture
def gateway(office):
    return office


@pytest.fixture
def green(office):
    """The platform admin, in a new workspace of which gus is the admin and gil a user."""
    pat = office.person("pat", "green")
    pat.call("CreateWorkspace", name="green")
    pat.admit("gus", "admin")
    pat.admit("gil")
    yield pat
    if pat.outcome("GetWorkspace", name="green")[0] == "OK":
        for each in reversed(pat.call("ListSandboxes").sandboxes):
            pat.call("DeleteSandbox", name=each.metadata.name, allow_missing=True)
        pat.call("DeleteWorkspace", name="green")
