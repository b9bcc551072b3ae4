"""A real identity provider, and a gateway that trusts it."""

from contextlib import closing

import pytest

from tests.lab import User
from tests.lab.oidc import Provider, TeamGateway


@pytest.fixture(scope="session")
def provider(lab):
    with closing(Provider(lab)) as running:
        yield running


@pytest.fixture(scope="session")
def team(lab, provider, tmp_path_factory):
    with closing(TeamGateway(lab, tmp_path_factory.mktemp("operator"), provider)) as operator:
        yield operator


@pytest.fixture(autouse=True)
def _usual_tokens(provider):
    provider.set(seconds=3600, refresh=True)


@pytest.fixture
def person(lab, tmp_path):
    """On another machine: they have nothing of the gateway's."""
    with closing(User(lab, tmp_path)) as user:
        yield user
