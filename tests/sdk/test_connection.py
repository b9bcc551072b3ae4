"""Finding a gateway, and starting the local one."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nacre._api import pb
from nacre._sdk import registry
from nacre._sdk.connection import Connection
from nacre.sdk import Client, NacreError
from tests.lab.gateway import GatewayUser


def register(environ, name, content):
    folder = registry.registration_folder(environ, name)
    folder.mkdir(parents=True)
    text = content if content.startswith("{") else json.dumps({"gateway_endpoint": content})
    (folder / "metadata.json").write_text(text, "utf-8-sig")


def test_racing_clients_start_one_gateway_and_bring_it_back(lab, tmp_path_factory):
    with contextlib.closing(GatewayUser(lab, tmp_path_factory.mktemp("user"))) as user:
        user.env["XDG_STATE_HOME"] = str(user.home / ("too long for a socket, 100% #?" * 5))
        user.env["OPENAI_API_KEY"] = "made-up-key"
        with (
            Connection(environ=user.env, start=False) as idle,
            pytest.raises(NacreError, match="not running"),
        ):
            idle.rpc.Health(pb.HealthRequest())

        def pid(_):
            with Connection(environ=user.env) as connection:
                return connection.rpc.DescribeGateway(pb.DescribeGatewayRequest()).pid

        with ThreadPoolExecutor(6) as pool:
            (first,) = set(pool.map(pid, range(6)))
        with contextlib.suppress(PermissionError):  # it may keep its memory from its own user
            assert "made-up-key" not in Path(f"/proc/{first}/environ").read_text()

        user.kill()
        assert user.pid != first  # on the connection that saw it die


def test_a_gateway_that_cannot_start_says_why(tmp_path):
    folder = tmp_path / ".local/state/nacre/gateway"
    folder.mkdir(0o700, parents=True)
    (folder / "gateway.db").write_text("not a database" * 100)
    with (
        Client(environ={"HOME": str(tmp_path)}) as client,
        pytest.raises(NacreError, match=r"(?s)did not start.*not a database.*gateway\.log"),
    ):
        client.sandboxes()


def test_a_flag_beats_a_variable_which_beats_the_active_gateway(tmp_path):
    environ = {"HOME": str(tmp_path)}

    def found(*arguments, **variables):
        return registry.find_target(environ | variables, *arguments).name

    assert found() == "local"
    for name in "abcd":
        register(environ, name, f"https://{name}.example")
    (registry.config_folder(environ) / "active_gateway").write_text("a\r\n", "utf-8-sig")
    assert found() == "a"
    assert found(OPENSHELL_GATEWAY="b") == "b"
    assert found(OPENSHELL_GATEWAY="b", NACRE_GATEWAY="c") == "c"
    assert found(NACRE_GATEWAY="c", OPENSHELL_GATEWAY_ENDPOINT="https://D.example:443") == "d"
    assert found("local", NACRE_GATEWAY="c", NACRE_GATEWAY_ENDPOINT="https://d.example") == "local"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("absent", "no gateway is registered as 'absent'"),
        ("../up", "cannot name a gateway"),
        ("plain", "not supported: a gateway's endpoint is https"),
        ("broken", "must be a JSON object with a gateway_endpoint"),
        ("bare", r"cannot read .*mtls/ca\.crt"),
    ],
)
def test_a_registration_that_cannot_be_used_says_why(tmp_path, name, said):
    environ = {"HOME": str(tmp_path)}
    register(environ, "plain", "http://gateway.example")
    register(environ, "broken", "{")
    register(environ, "bare", "https://gateway.example")
    with pytest.raises(NacreError, match=said):
        Client(name, environ=environ)


def test_an_error_while_making_requests_reaches_the_caller(user, box):
    def requests():
        yield pb.UploadInput(start={"workspace_scope": user.connection.scope, "sandbox": box.name})
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        user.connection.rpc.Upload(requests())


def test_a_gateway_under_an_unknown_ca_is_explained(serve, tmp_path):
    server = serve("stranger.example")
    with (
        Client(server.url, token="made-up", environ={"HOME": str(tmp_path)}) as client,
        pytest.raises(NacreError, match=r"not from a CA that you trust\n.*print-ca"),
    ):
        client.sandboxes()
