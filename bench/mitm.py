"""mitmproxy in front of the upstream: the peer for HTTP/2 and MCP."""

from pathlib import Path

from bench import nginx
from tests.lab import Lab, User

HOST = "mitmproxy.example"
PROGRAM = Path(__file__).parents[1] / ".venv/mitmproxy/bin/mitmdump"


def start(lab: Lab, user: User) -> None:
    """It ends when `user` is closed."""
    folder = user.folder / HOST
    folder.mkdir()
    lab.ca.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "identity.pem")
    process = user.start(
        PROGRAM,
        "--quiet",
        f"--mode=reverse:https://{nginx.UPSTREAM}@{lab.host(HOST)}:443",
        "--certs=identity.pem",
        f"--scripts={Path(__file__).with_name('mitm_addon.py')}",
        *("--set", f"ssl_verify_upstream_trusted_ca={lab.ca_file}", "--set", "block_global=false"),
        cwd=folder,
        stderr=None,
    )
    nginx.wait_for(process, HOST)
