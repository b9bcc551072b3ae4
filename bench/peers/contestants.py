"""How each contestant is started, so that it inspects the requests to the upstream if it can."""

import contextlib
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization as forms

from bench import nginx
from bench.rig import Rig, Side
from bench.rows import BWRAP
from tests.lab import User
from tests.lab.shell import Shell
from tests.lab.user import Argument

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / ".peers"
MODULES = INSTALLED / "node_modules"
NACRE, BUBBLEWRAP, NGINX, BARE = "Nacre", "bubblewrap", "nginx", "no sandbox"
RIVALS = SANDBOX_RUNTIME, SANDLOCK, CODEX = "sandbox-runtime", "sandlock", "codex sandbox"
NEED_A_PROXY = SANDBOX_RUNTIME, CODEX  # from the environment, which wrk does not read

CODEX_CONFIGURATION = f"""
default_permissions = "bench"
features.network_proxy = true

[permissions.bench]
extends = ":workspace"

[permissions.bench.network]
enabled = true
mode = "limited"
allow_local_binding = true
domains = {{ "{nginx.UPSTREAM}" = "allow" }}
"""


@dataclass(frozen=True)
class Contestant:
    name: str
    user: User
    prefix: tuple[Argument, ...] = ()  # a command follows
    library: bool = False  # the prefix alone starts a sandbox for each line of input
    root: str = ""  # a glob in its home, for the CA with which it ends TLS

    def inside(self) -> Side:
        host = nginx.PROXY if self.name == NGINX else nginx.UPSTREAM
        return Side(_Shell(self), f"https://{host}")

    def command(self, *words: str) -> str:
        return shlex.join(map(str, (*self.prefix, *words)))


class _Shell(Shell):
    def __init__(self, of: Contestant) -> None:
        self.process = of.user.start(*of.prefix, "bash", stderr=subprocess.STDOUT)


@contextlib.contextmanager
def contestants(rig: Rig) -> Iterator[list[Contestant]]:
    """Rivals have folders of their own: two of them put files into the work folder as they run."""
    with contextlib.ExitStack() as stack:

        def newcomer(name: str) -> User:
            (folder := rig.user.folder / name.split()[0]).mkdir()
            (folder / "tmp").mkdir()
            user = stack.enter_context(contextlib.closing(User(rig._lab, folder)))
            user.env |= {"TMPDIR": str(folder / "tmp"), "BENCH_TOKEN": nginx.TOKEN}
            return user

        work = rig.user.work
        yield [
            Contestant(NACRE, rig.user, (*rig.user.argv(*rig.flags, "--"),)),
            _sandbox_runtime(newcomer(SANDBOX_RUNTIME), rig._lab.host(nginx.UPSTREAM)),
            _sandlock(newcomer(SANDLOCK)),
            _codex(newcomer(CODEX)),
            Contestant(BUBBLEWRAP, rig.user, (*BWRAP.split()[:-1], "--bind", work, work)),
            Contestant(NGINX, rig.user),
            Contestant(BARE, rig.user),
        ]


def _sandbox_runtime(user: User, address: str) -> Contestant:
    user.env["NODE_EXTRA_CA_CERTS"] = user.env["SSL_CERT_FILE"]
    _authority(user.home, trustme.KeyType.RSA)
    package = MODULES / "@anthropic-ai/sandbox-runtime"
    prefix = ("node", HERE / "in_sandbox_runtime.mjs", package, nginx.UPSTREAM, address)
    return Contestant(SANDBOX_RUNTIME, user, prefix, library=True, root="ca.pem")


def _sandlock(user: User) -> Contestant:
    _authority(user.home, trustme.KeyType.ECDSA)
    prefix = (INSTALLED / "python/bin/python", HERE / "in_sandlock.py", nginx.UPSTREAM)
    return Contestant(SANDLOCK, user, prefix, library=True, root="ca.pem")


def _codex(user: User) -> Contestant:
    """The native program, without the launcher that npm puts before it."""
    (user.home / ".codex").mkdir()
    (user.home / ".codex/config.toml").write_text(CODEX_CONFIGURATION)
    program = next(MODULES.glob("@openai/codex-*/vendor/*/bin/codex"), MODULES / "codex")
    prefix = (program, "sandbox", "--")
    return Contestant(CODEX, user, prefix, root=f".codex/proxy/ca-{'?' * 64}.pem")


def _authority(home: Path, key_type: trustme.KeyType) -> None:
    authority = trustme.CA(key_type=key_type)
    authority.cert_pem.write_to_path(home / "ca.pem")
    key = forms.load_pem_private_key(authority.private_key_pem.bytes(), None)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    (home / "ca.key").write_bytes(pem)
