"""What every row measures with: the servers, and one shell on each side of the comparison."""

import base64
import json
import random
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from bench import mitm, nginx
from tests.lab import Lab, User
from tests.lab.shell import Shell

MIB = 2**20

POLICY = f"""
version: 1
network_policies:
  bench:
    binaries: [{{path: /usr/bin/curl}}, {{path: /usr/bin/wrk}}, {{path: /usr/bin/h2load}}]
    endpoints:
      - host: {nginx.UPSTREAM}
        port: 443
        protocol: rest
        enforcement: enforce
        rules: [{{allow: {{method: GET, path: "/v1/**"}}}}]
      - host: {nginx.UPSTREAM}
        port: 443
        path: /mcp
        protocol: mcp
        enforcement: enforce
        rules: [{{allow: {{method: tools/call, tool: search}}}}]
"""

PROFILE = f"""
id: bench
display_name: Benchmark upstream
credentials:
  - {{name: token, env_vars: [BENCH_TOKEN], auth_style: bearer, header_name: authorization}}
endpoints:
  - {{host: {nginx.UPSTREAM}, port: 443, protocol: rest, enforcement: enforce, access: read-only}}
"""


@dataclass
class Side:
    """A shell, and the URL at which its commands reach the upstream."""

    shell: Shell
    url: str

    def run(self, command: str) -> str:
        output = self.shell.run(command)
        if self.shell.status != 0:
            raise RuntimeError(f"`{command}` ended with status {self.shell.status}:\n{output}")
        return output


class Rig:
    def __init__(self, lab: Lab, user: User, nginx_program: str) -> None:
        self.user = user
        self._lab = lab
        self.log = user.folder / "events.jsonl"
        self._profile = user.folder / "profile.yaml"
        self._profile.write_text(PROFILE)
        user.env["BENCH_TOKEN"] = nginx.TOKEN
        self.flags = self._flags(POLICY)
        self._lab_ca = lab.ca_file.read_text()
        (user.folder / "files").mkdir()
        nginx.start(nginx_program, lab, user)

    def _flags(self, policy: str) -> tuple[str | Path, ...]:
        return "--policy", self.user.policy(policy), "--provider", self._profile, "--log", self.log

    def sandbox(self, policy: str = POLICY) -> Side:
        """A new sandbox. It also writes `ca.pem`, the two roots that both sides' clients load."""
        side = Side(Shell(self.user, self._flags(policy)), f"https://{nginx.UPSTREAM}")
        bundle = side.run('cat "$SSL_CERT_FILE"')
        roots = re.findall(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n", bundle)
        ours = {pem for pem in roots if b"nacre" in ssl.PEM_cert_to_DER_cert(pem).lower()}
        (self.user.work / "ca.pem").write_text("".join(sorted(ours | {self._lab_ca})))
        return side

    def outside(self, peer: str = "nginx") -> Side:
        if peer == "mitmproxy" and not (self.user.folder / mitm.HOST).exists():
            mitm.start(self._lab, self.user)
        return Side(Shell(self.user), f"https://{nginx.PROXY if peer == 'nginx' else mitm.HOST}")

    def publish(self, mebibytes: int) -> str:
        """Put a file of varied text on the upstream, and give its path below a side's URL."""
        block = base64.b64encode(random.Random(0).randbytes(MIB))[:MIB]
        name = Path("files", str(mebibytes))
        with (self.user.folder / name).open("wb") as file:
            file.writelines([block] * mebibytes)
        return f"v1/{name}"

    def check_log(self) -> None:
        """A figure counts only if the supervisor was recording requests."""
        with self.log.open() as events:
            if not any("http_request" in json.loads(line) for line in events):
                raise RuntimeError("the supervisor logged no request")
        self.log.write_text("")  # a kilobyte a request adds up
