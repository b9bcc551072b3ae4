"""examples/assistant works as its page says, and is back after a reboot."""

import contextlib
import json
import os
import re
import shutil
import signal
from pathlib import Path

from tests.gateway.test_crash import processes
from tests.gateway.test_serve import serve_as_systemd_would
from tests.lab import SYSTEM_PATH, Reply, need
from tests.lab.gateway import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/assistant"
KEY = "made-up-nvidia-key"


def model(request):
    count = len(json.loads(request.body)["messages"])
    return Reply.json({"choices": [{"message": {"content": f"{count} so far"}}]})


def cut_the_power(user):
    (record,) = user.folder_of_state.glob("sandboxes/*/run.json")
    run = json.loads(record.read_text())
    user.kill()
    for part in filter(run.get, ("supervisor", "launcher", "init")):
        with contextlib.suppress(ProcessLookupError):
            user.kill(signal.SIGKILL, int(run[part].split()[0]))


def test_the_assistant_remembers_across_a_crash_and_a_reboot(fresh_gateway, serve):
    user, server = fresh_gateway, serve("integrate.api.nvidia.com", model)
    need("curl")
    shutil.copytree(EXAMPLE, user.work / "examples/assistant")
    script = user.work / "examples/assistant/assistant.py"
    script.write_text(code := f"{script.read_text()}# {user.folder}")  # to know its process by
    for folder in (".local/bin", ".config/nacre"):
        (user.home / folder).mkdir(parents=True)
    (user.home / ".local/bin/nacre").symlink_to(user.program)
    (user.home / ".config/nacre/gateway.toml").write_text("version = 1\n")
    env = {"PATH": f"{user.home}/.local/bin:{SYSTEM_PATH}"}
    page = (EXAMPLE / "README.md").read_text()
    create, talk, delete = re.findall(r"(?ms)^```console\n\$ (.*?)^```", page)

    def run(line, **more):
        result = user.bare("bash", "-c", line, env=env | more)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run(create, NVIDIA_API_KEY=KEY)
    assert run(talk) == "1 so far\n"
    assert KEY not in user.run_in("assistant", "env").stdout

    (first,) = processes(code)
    os.kill(first, signal.SIGKILL)
    eventually(lambda: set(processes(code)) - {first})
    assert run(talk) == "3 so far\n"

    cut_the_power(user)
    eventually(lambda: not processes(code))
    serve_as_systemd_would(user)
    eventually(lambda: processes(code))  # with no command from the user
    assert run(talk) == "5 so far\n"
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {KEY}"}

    run(delete)
    assert not processes(code)
