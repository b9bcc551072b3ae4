"""Hosts, ports and addresses, on the decision function alone: nothing here opens a socket."""

import pytest

from nacre._policy.compose import default_policy
from nacre._policy.decide import Engine
from nacre._policy.hosts import HOST_ALIASES
from nacre._policy.load import parse_unvalidated
from tests.policy.build import (
    CURL,
    HOST,
    PYTHON,
    connect,
    connects,
    endpoint,
    network,
    only,
    rule,
    text,
)

WILDCARD = "*.example.org"
PUBLIC = "192.88.99.1"
CLASSES = {
    "blocked": """
        127.0.0.1 127.255.255.255 169.254.0.0 169.254.169.254 0.0.0.0 ::1 :: fe80::1 febf::1
        fe80::1%eth0 ::ffff:127.0.0.1 ::ffff:a9fe:a9fe 64:ff9b::7f00:1 64:ff9b::a9fe:a9fe""",
    "internal": """
        10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.1 100.64.0.0 100.127.255.255
        192.0.0.1 192.0.2.1 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 255.255.255.255
        fc00::1 fdff::1 ::ffff:10.0.0.1 64:ff9b::a00:1""",
    "public": """
        192.88.99.1 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0
        169.255.0.0 198.20.0.0 0.0.0.1 224.0.0.1 240.0.0.1 2001:db8::1 2002:a00:1::1 fec0::1
        ::ffff:192.88.99.1 64:ff9b::c058:6301""",
}


def accepted(route, addresses):
    return [address for address in addresses if route.address(address) is None]


def test_the_default_policy_reaches_nothing():
    denial = Engine(default_policy(), {}).connect(CURL, HOST, 443)
    assert denial[:2] == ("policy_denied", "network connections not allowed by policy")
    assert connects(only(endpoint()))


@pytest.mark.parametrize(
    ("fields", "allowed", "refused"),
    [
        ({}, (HOST, 443), (HOST, 80)),
        ({}, (HOST, 443), (f"x.{HOST}", 443)),
        ({"host": "API.Example.ORG"}, (HOST, 443), ("example.org", 443)),
        ({"port": ..., "ports": [80, 8080]}, (HOST, 8080), (HOST, 443)),
        ({"host": WILDCARD}, (HOST, 443), ("example.org", 443)),
        ({"host": ..., "allowed_ips": ["10.0.0.0/24"]}, ("any.org", 443), ("any.org", 80)),
        ({"host": "10.0.0.1"}, ("10.0.0.1", 443), ("10.0.0.2", 443)),
        ({"host": "10.0.0.1"}, ("::ffff:10.0.0.1", 443), (HOST, 443)),
        ({"host": "[2001:DB8:0::1]"}, ("2001:db8::1", 443), ("2001:db8::2", 443)),
    ],
)
def test_host_and_port_must_both_match(fields, allowed, refused):
    policy = only(endpoint(**fields))
    assert connects(policy, *allowed)
    assert connect(policy, *refused).error == "policy_denied"


def test_the_first_key_in_the_alphabet_names_the_connection():
    assert connect(network(b=rule(endpoint()), a=rule(endpoint()))).rule == "a"


@pytest.mark.parametrize(
    ("host", "classes"), [(HOST, ["internal", "public"]), (WILDCARD, ["public"])]
)
def test_address_classes(host, classes):
    route = connect(only(endpoint(host=host)))
    everything = [*" ".join(CLASSES.values()).split(), "not-an-address", ""]
    assert accepted(route, everything) == [ip for name in classes for ip in CLASSES[name].split()]
    assert route.address("127.0.0.1").error == "ssrf_denied"


def test_an_exact_name_opens_internal_addresses_only_for_its_own_programs():
    policy = network(wide=rule(endpoint(host=WILDCARD), binaries=["/**"]), exact=rule(endpoint()))
    assert accepted(connect(policy), ["10.0.0.1", PUBLIC]) == ["10.0.0.1", PUBLIC]
    assert accepted(connect(policy, caller=PYTHON), ["10.0.0.1", PUBLIC]) == [PUBLIC]


@pytest.mark.parametrize("host", [HOST, WILDCARD, ...])
def test_allowed_ips_are_the_only_addresses(host):
    listed = ["10.0.5.0/24", "192.88.99.7", "fd00::/64", "::ffff:10.0.9.0/120"]
    route = connect(only(endpoint(host=host, allowed_ips=listed)))
    inside = ["10.0.5.255", "::ffff:10.0.5.1", "192.88.99.7", "fd00::9", "10.0.9.1"]
    assert accepted(route, [*inside, "10.0.6.0", PUBLIC, "fd01::9", "127.0.0.1"]) == inside


def test_a_bad_entry_that_escaped_validation_blocks_every_address():
    def route(*entries):
        policy = parse_unvalidated(text(only(endpoint(allowed_ips=list(entries)))), "p")
        return Engine(policy, {}).connect(CURL, HOST, 443)

    assert accepted(route(PUBLIC), [PUBLIC]) == [PUBLIC]
    assert accepted(route(PUBLIC, "0.0.0.0/0"), [PUBLIC]) == []


def test_a_literal_host_is_its_only_address():
    route = connect(only(endpoint(host="10.0.0.1")), "10.0.0.1")
    assert accepted(route, ["10.0.0.1", "10.0.0.2", PUBLIC]) == ["10.0.0.1"]


@pytest.mark.parametrize("host", ["127.0.0.1", "169.254.169.254", "::1", "::ffff:169.254.169.254"])
def test_naming_a_blocked_address_does_not_open_it(host):
    policy = only(endpoint(host=host), endpoint(host=PUBLIC))
    assert connects(policy, PUBLIC)
    assert connect(policy, host).error == "ssrf_denied"


@pytest.mark.parametrize("port", [2379, 2380, 6443, 10250, 10255])
def test_control_plane_ports_are_blocked_wherever_an_internal_address_is_not(port):
    ports = {"port": ..., "ports": [port, 8443]}
    for fields, host in [
        ({}, HOST),
        ({"host": "10.0.0.1"}, "10.0.0.1"),
        ({"host": "host.nacre.internal"}, "host.nacre.internal"),
        ({"host": WILDCARD, "allowed_ips": ["10.0.0.0/24"]}, HOST),
    ]:
        policy = only(endpoint(**fields, **ports))
        assert connects(policy, host, 8443)
        assert connect(policy, host, port).error == "ssrf_denied"
    assert connects(only(endpoint(host=WILDCARD, **ports)), HOST, port)


@pytest.mark.parametrize("alias", sorted(HOST_ALIASES))
def test_the_machine_outside_must_be_named_outright(alias):
    route = connect(only(endpoint(host=alias)), alias)
    addresses = ["127.0.0.1", "::1", "127.0.0.2", "169.254.169.254", "10.0.0.1", PUBLIC]
    assert route.host_alias
    assert accepted(route, addresses) == ["127.0.0.1", "::1"]
    for broad in (endpoint(host="*.*.internal"), endpoint(host=..., allowed_ips=["10.0.0.0/24"])):
        assert connects(only(broad), "db.corp.internal")
        assert not connects(only(broad), alias)


@pytest.mark.parametrize(
    ("fields", "inspected", "skip_tls"),
    [
        ({}, False, False),
        ({"protocol": "tcp"}, False, False),
        ({"tls": "skip"}, False, True),
        ({"protocol": "rest", "access": "full"}, True, False),
        ({"protocol": "rest", "access": "full", "tls": "skip"}, False, True),
    ],
)
def test_how_a_connection_is_carried(fields, inspected, skip_tls):
    route = connect(only(endpoint(**fields)))
    assert (route.inspected, route.skip_tls) == (inspected, skip_tls)
