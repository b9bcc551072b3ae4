import pytest

from nacre._policy import identity
from nacre._policy.compose import allow_rule, default_policy, extend
from nacre._policy.decide import Engine, Route
from nacre._policy.identity import Caller, Pins, Program
from tests.policy.build import CURL, HOST, PYTHON, connect, connects, endpoint, network, only, rule

SHELL = Program("/usr/bin/bash", "b1")
CLIENT = Program(CURL.path, "c1")


@pytest.mark.parametrize(
    ("listed", "admitted", "refused"),
    [
        (CURL.path, CURL, PYTHON),
        ("/usr/bin/python3.*", PYTHON, CURL),
        (
            "/opt/agent",
            Caller(CURL.path, ("/bin/sh", "/opt/agent")),
            Caller(CURL.path, ("/bin/sh",)),
        ),
        ("/opt/**", Caller(CURL.path, ("/opt/a/b",)), Caller("/tmp/opt/a")),
        ("/**", PYTHON, PYTHON._replace(doubt="it has changed")),
    ],
)
def test_the_program_or_one_ancestor_must_be_listed(listed, admitted, refused):
    policy = only(endpoint(), binaries=[listed])
    assert connects(policy, caller=admitted)
    assert not connects(policy, caller=refused)


def test_an_empty_list_admits_no_program():
    assert connects(only(endpoint()))
    assert "for no program" in connect(only(endpoint(), binaries=[])).explanation


def test_a_link_counts_in_both_spellings():
    policy, links = only(endpoint(), binaries=["/bin/py"]), {"/bin/py": PYTHON.path}
    assert connects(policy, caller=PYTHON, links=links)
    assert connects(policy, caller=Caller("/bin/py"), links=links)
    assert not connects(policy, caller=PYTHON)
    assert not connects(policy, caller=CURL, links=links)


def test_the_target_of_a_link_is_never_a_glob():
    policy, links = only(endpoint(), binaries=["/bin/py"]), {"/bin/py": "/usr/bin/*"}
    assert connects(policy, caller=Caller("/usr/bin/*"), links=links)
    assert not connects(policy, caller=CURL, links=links)


def test_program_and_endpoint_must_be_in_one_rule():
    policy = network(a=rule(endpoint()), b=rule(endpoint(host="b.org"), binaries=[PYTHON.path]))
    assert connects(policy, "b.org", caller=PYTHON)
    assert not connects(policy, "b.org", caller=CURL)
    assert not connects(policy, HOST, caller=PYTHON)


@pytest.mark.parametrize(
    ("later", "doubt"),
    [
        ([CLIENT._replace(sha256="c2"), SHELL], "/usr/bin/curl has changed"),
        ([CLIENT, SHELL._replace(sha256="b2")], "/usr/bin/bash has changed"),
        ([CLIENT._replace(sha256=""), SHELL], "no hash"),
        ([CLIENT, Program("/tmp/gone", "")], "no hash"),
        ([Program("/usr/lib64/ld-linux-x86-64.so.2", "d"), SHELL], "dynamic loader"),
        ([Program("/lib/ld-musl-aarch64.so.1", "d"), SHELL], "dynamic loader"),
        ([], "could not be identified"),
    ],
)
def test_what_puts_a_caller_in_doubt(later, doubt):
    pins, trusted = Pins(), Caller(CLIENT.path, (SHELL.path,))
    assert pins.identify([CLIENT, SHELL]) == trusted
    assert doubt in pins.identify(later).doubt
    assert pins.identify([CLIENT, SHELL]) == trusted


def test_a_full_table_keeps_its_pins(monkeypatch):
    monkeypatch.setattr(identity, "MAX_PINS", 1)
    pins = Pins()
    assert not pins.identify([CLIENT]).doubt
    assert "cannot be pinned" in pins.identify([SHELL]).doubt
    assert "has changed" in pins.identify([CLIENT._replace(sha256="c2")]).doubt


def test_a_caller_in_doubt_keeps_only_the_grants_for_any_program():
    caller = CURL._replace(doubt="it has changed")
    engine = Engine(extend(default_policy(), [allow_rule(HOST)]), {})
    assert isinstance(engine.connect(caller, HOST, 443), Route)
    assert "it has changed" in connect(only(endpoint()), caller=caller).explanation
