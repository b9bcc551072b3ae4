"""What becomes of an allowed connection: relayed, terminated, or stopped at its address."""

import queue
import socket
import ssl
import threading

import pytest
import trustme

from tests.lab.inside import rest, rule
from tests.lab.wire import ask, message, read_all, read_until


def shout(sock):
    sock.sendall(read_all(sock).upper())


def greet(sock):
    sock.sendall(b"220 ready\r\n")
    sock.sendall(read_until(sock, b"\n").upper())


def test_plain_tcp_is_relayed_with_its_half_close(inside, serve_raw):
    serve_raw("db.example", shout, 5432)
    sock = inside(None, "--allow", "db.example:5432").connect("db.example", 5432)
    data = b"\x00binary" * 100_000
    sock.sendall(data)
    sock.shutdown(socket.SHUT_WR)
    assert read_all(sock) == data.upper()


@pytest.mark.parametrize("tls", [False, True])
def test_a_server_may_speak_first(inside, serve_raw, tls):
    serve_raw("mail.example", greet, 2525, tls=tls)
    box = inside(rule({"host": "mail.example", "port": 2525, "protocol": "tcp"}))
    sock = (box.tls if tls else box.connect)("mail.example", 2525)
    assert read_until(sock, b"\n") == b"220 ready\r\n"
    sock.sendall(b"helo\n")
    assert read_until(sock, b"\n") == b"HELO\n"


def test_a_reset_by_the_server_is_a_reset_inside(inside, serve_raw):
    def reset(sock):
        read_until(sock, b"\n")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1, 0, 0, 0, 0, 0, 0, 0]))

    serve_raw("db.example", reset, 5432)
    sock = inside(None, "--allow", "db.example:5432").connect("db.example", 5432)
    sock.sendall(b"\x00\n")
    with pytest.raises(ConnectionResetError):
        sock.recv(1)


def test_tls_skip_shows_the_servers_own_certificate(inside, serve, lab):
    serve("pinned.example"), serve("usual.example")
    box = inside(rule({"host": "pinned.example", "tls": "skip"}, {"host": "usual.example"}))

    def with_the_labs_roots(host):
        return lab.client_context().wrap_socket(box.connect(host, 443), server_hostname=host)

    with with_the_labs_roots("pinned.example") as sock:
        assert ask(sock, message("GET", "/a/../b", "x")).json()["target"] == "/a/../b"
    with pytest.raises(ssl.SSLCertVerificationError):
        with_the_labs_roots("usual.example")
    assert ask(box.tls("usual.example"), message("GET", "/", "usual.example")).status == 200
    assert "tls: skip" in box.close()


@pytest.mark.parametrize("fault", ["another CA", "another name"])
def test_an_upstream_certificate_is_verified(inside, serve, lab, fault):
    context = lab.server_context("other.example")
    if fault == "another CA":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("bad.example").configure_cert(context)
    bad = serve("bad.example", tls=context)
    serve("good.example")
    box = inside(rule(rest("bad.example"), rest("good.example")))
    assert ask(box.tls("good.example"), message("GET", "/", "good.example")).status == 200
    answer = ask(box.tls("bad.example"), message("GET", "/", "bad.example"))
    assert answer.error == (502, "upstream_unreachable")
    assert "not trusted" in answer.json()["detail"]
    assert bad.requests == []


def test_https_needs_no_temporary_folder(inside, serve, nacre):
    hosts = ("first.example", "second.example")
    servers = [serve(host) for host in hosts]
    (scratch := nacre.folder / "scratch").mkdir()
    nacre.env["TMPDIR"] = str(scratch)
    box = inside(rule(*map(rest, hosts)))
    assert ask(box.tls(hosts[0]), message("GET", "/", hosts[0])).status == 200
    scratch.rmdir()
    assert ask(box.tls(hosts[1]), message("GET", "/", hosts[1])).status == 200
    assert len(servers[1].requests) == 1


def test_an_upstream_that_is_down_is_a_502(inside, lab):
    lab.host("down.example")
    box = inside(rule(rest("down.example"), {"host": "unknown.example"}))
    for host, words in (("down.example", "refused"), ("unknown.example", "cannot resolve")):
        answer = ask(box.tls(host), message("GET", "/", host))
        assert answer.error == (502, "upstream_unreachable")
        assert words in answer.json()["detail"]


def test_an_inspected_endpoint_takes_only_http(inside, serve):
    server = serve("api.example")
    box = inside(rule(rest("api.example")))
    assert ask(box.tls("api.example"), b"\x00\x01\x02").error == (403, "unsupported_l7_protocol")
    assert server.connections == 0
    assert ask(box.tls("api.example"), message("GET", "/", "api.example")).status == 200


def test_only_the_named_port_is_open(inside, serve):
    serve("api.example")
    box = inside(None, "--allow", "api.example")
    box.connect("api.example", 443)
    with pytest.raises(PermissionError):
        box.connect("api.example", 8443)


def test_a_wildcard_reaches_only_public_addresses_unless_they_are_listed(inside, serve, lab):
    hidden = lab.host("db.corp.example", internal=True)
    lab.host("other.corp.example", internal=True)
    servers = [serve(f"{name}.corp.example") for name in ("www", "db", "other")]

    def statuses(endpoint):
        box = inside(rule(endpoint))
        return [ask(box.tls(s.name), message("GET", "/", s.name)).status for s in servers]

    assert statuses(rest("*.corp.example")) == [200, 403, 403]
    assert servers[1].connections == 0
    assert statuses(rest("*.corp.example", allowed_ips=[hidden])) == [403, 200, 403]


def test_a_local_model_server_is_reached_through_the_host_alias(inside):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

        def answer():
            with listener.accept()[0] as sock:
                read_until(sock)
                sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nlocal")

        threading.Thread(target=answer, daemon=True).start()
        box = inside(None, "--allow", f"host.nacre.internal:{port}")
        with pytest.raises(ConnectionRefusedError):
            box.connect("127.0.0.1", port)
        with pytest.raises(PermissionError):
            box.connect("host.nacre.internal", port + 1)
        sock = box.connect("host.nacre.internal", port)
        assert ask(sock, message("GET", "/", f"host.nacre.internal:{port}")).body == b"local"


def test_what_is_sent_just_before_the_exit_is_delivered(nacre, serve_raw):
    arrived = queue.Queue()
    serve_raw("log.example", lambda sock: arrived.put(read_all(sock)), 514)
    script = "echo last words > /dev/tcp/log.example/514"
    assert nacre.run("--allow", "log.example:514", "--", "bash", "-c", script).returncode == 0
    assert arrived.get(timeout=10) == b"last words\n"


def test_an_allow_flag_that_cannot_do_what_it_says_is_pointed_out(nacre):
    policy = ("--policy", nacre.policy(rule(rest("api.example", access="read-only"))))
    assert nacre.run(*policy, "--allow", "other.example", "--", "true").stderr == ""
    assert "still hold" in nacre.run(*policy, "--allow", "api.example", "--", "true").stderr
    for host in ("localhost", "127.0.0.1"):
        result = nacre.run("--allow", f"{host}:8080", "--", "true")
        assert result.returncode == 125 and "--allow host.nacre.internal:8080" in result.stderr
