"""Real gateway processes. `tests/lab/gateway.py` has what a test can do with one."""

import contextlib
import os

import pytest

from tests.lab.gateway import GatewayUser
from tests.lab.postgres import if_wanted
from tests.lab.user import User

_OF_SQLITE_S_FILES = {
    "test_a_company_s_certificates_and_the_loopback_listener",
    "test_a_flood_keeps_the_size_limit_and_every_event_is_accounted_for",
    "test_freezing_does_not_wait_for_the_record",
    "test_no_secret_is_in_a_file_or_a_reply",
    "test_only_its_user_can_use_the_socket",
    "test_state_that_it_cannot_use_is_refused_and_left_alone",
}


def pytest_runtest_setup(item):
    if os.environ.get("NACRE_TEST_POSTGRES") and item.name in _OF_SQLITE_S_FILES:
        pytest.skip("it looks at the folder of a gateway on SQLite")


@pytest.fixture(scope="module")
def gateway(lab, tmp_path_factory, request):
    with contextlib.closing(GatewayUser(lab, tmp_path_factory.mktemp("user"))) as user:
        if_wanted(request, user)
        yield user


@pytest.fixture
def fresh_gateway(lab, tmp_path_factory, request):
    with contextlib.closing(GatewayUser(lab, tmp_path_factory.mktemp("user"))) as user:
        if_wanted(request, user)
        yield user


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """A new database of each kind, as `Database` takes it."""
    if request.param == "sqlite":
        return tmp_path / "a ?#%.db"
    return request.getfixturevalue("postgres").fresh()


@pytest.fixture
def users(lab, tmp_path_factory):
    """Makes users whose gateways run only when a test starts them. They end with the test."""
    with contextlib.ExitStack() as stack:

        def make():
            user = GatewayUser(lab, tmp_path_factory.mktemp("user"))
            stack.callback(User.close, user)
            stack.callback(user.connection.close)
            return user

        yield make
