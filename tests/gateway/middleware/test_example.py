"""examples/remote-middleware/README.md works as written."""

import base64
import re
import shutil
import threading
from pathlib import Path

from websockets.sync.client import connect
from websockets.sync.server import serve as serve_websockets

from tests.gateway.middleware.conftest import Box, stages
from tests.lab import SYSTEM_PATH, Reply, need
from tests.lab.inside import rest, rule
from tests.lab.shell import Shell
from tests.lab.wire import ask, message

ROOT = Path(__file__).parents[3]


def httpbin(request):
    """Its replies come a byte at a time."""
    body = request.body or base64.b64decode(request.path.removeprefix("/base64/"))
    return Reply(bytes([byte]) for byte in body)


def over_a_websocket(lab, user, text, host="chat.example"):
    alias = rest("host.nacre.internal", port=50051)
    box = Box(user, rule(rest(host), alias, network_middlewares=stages(("cards", [host]))))
    barred = ask(box.connect(alias["host"], 50051), message("GET", "/", alias["host"]))
    assert "a middleware service" in barred.json()["detail"]
    with serve_websockets(
        lambda peer: peer.send(peer.recv()), lab.host(host), 443, ssl=lab.server_context(host)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect(f"wss://{host}", sock=box.connect(host, 443), ssl=box.context()) as peer:
            peer.send(text)
            return peer.recv(30)


def test_the_examples_commands(fresh_gateway, tmp_path, serve, lab):
    need("curl")
    user, server = fresh_gateway, serve("httpbin.org", httpbin)
    for folder in ("proto", "examples/remote-middleware"):
        shutil.copytree(ROOT / folder, user.work / folder)
    page = (ROOT / "examples/remote-middleware/README.md").read_text()
    blocks = re.findall(r"(?ms)^```bash\n(.*?)^```", page.replace("/tmp/cards", f"{tmp_path}/c"))
    with Shell(user) as shell:
        shell.run(f"PATH={user.program.parent}:{SYSTEM_PATH}; trap 'kill $(jobs -p)' EXIT")
        for line in "".join(blocks).replace("\\\n", "").splitlines():
            if line.startswith("nacre logs"):
                text = "4111-1111-1111-1111, order 4111111111111112"
                assert over_a_websocket(lab, user, text) == "[CARD], order 4111111111111112"
            output = shell.run(line)
            assert line.partition("  # ")[2] in output and not shell.status, output
    assert [request.body for request in server.requests] == [b"pay [CARD]", b""]
