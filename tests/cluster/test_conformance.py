"""The drivers' contract in pods, behind a fence, with a uid such as OpenShift assigns."""

import contextlib

import pytest

from tests.cluster.driver_site import PodSite
from tests.conformance.test_contract import *  # noqa: F403


@pytest.fixture(scope="module")
def site(lab, cluster):
    with (
        cluster.namespace() as space,
        contextlib.closing(PodSite(lab, cluster, space, uid=1000680000)) as made,
    ):
        yield made
