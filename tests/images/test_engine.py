"""What an engine is told, and what its user is. The engine is a stand-in, and pulls nothing."""

import base64
import contextlib
import json

import pytest

from nacre._drivers.container import engine, images
from nacre._drivers.spec import DriverError
from nacre._images.progress import Progress
from tests.images.making import LOGIN

INDEX = "https://index.example/v1/"


class Recorder:
    name = "docker"

    def __init__(self, index):
        self.index = index

    def call(self, _method, path):
        return {"IndexServerAddress": self.index} if path == "/info" else {"Id": "sha256:1"}

    def stream(self, _method, _path, _body, headers, **_query):
        self.login = json.loads(base64.urlsafe_b64decode(headers.get("X-Registry-Auth", "e30=")))
        return contextlib.nullcontext([])


@pytest.mark.parametrize(
    ("reference", "index", "given"),
    [
        ("team/tool:1", INDEX, True),
        ("tool", INDEX, True),
        ("team/tool:1", "https://other.example/v1/", False),
        ("team/tool:1", "", False),
        ("other.example/team/tool:1", INDEX, False),
    ],
)
def test_a_short_name_gets_the_login_of_the_engines_registry(tmp_path, reference, index, given):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {INDEX: {"auth": LOGIN}}}))
    environ = {"HOME": str(tmp_path), "DOCKER_CONFIG": str(tmp_path)}
    images.pulled(asked := Recorder(index), reference, environ, Progress(len), pull=True)
    login = {"username": "ada", "password": "made-up-password", "serveraddress": INDEX}
    assert asked.login == (login if given else {})


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (PermissionError(13, "Permission denied"), "/s: Permission denied\n  join the group"),
        (ConnectionRefusedError(111, "refused"), "/s: refused\n  start Docker"),
        (FileNotFoundError(), "no docker socket at .*/s\n  start Docker"),
    ],
)
def test_the_advice_fits_what_is_wrong_with_the_socket(monkeypatch, tmp_path, error, advice):
    def dial(*_):
        raise error

    monkeypatch.setattr(engine.Engine, "dial", dial)
    with pytest.raises(DriverError, match=advice):
        engine.find_engine("docker", {"DOCKER_HOST": f"unix://{tmp_path}/s"})
