"""A user whose gateway runs sandboxes with one driver. They have only the `nacre` command."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

from tests.lab import User
from tests.lab.gateway import GatewayUser, eventually


class Site(User):
    shares_files = True  # whether a sandbox can be given a folder of this machine
    interfaces = ("lo",)

    def __init__(self, lab, folder, driver="native", image=None, uid=None, engine=None):
        super().__init__(lab, folder)
        self.driver, self.image, self.engine = driver, image, engine
        self.uid = os.getuid() if uid is None else uid
        self.flags = ["--driver", driver, *(["--from", image] if image else [])]
        self.env["SSL_CERT_FILE"] = shutil.copy(lab.ca_file, folder)
        self.state = self.home / ".local/state/nacre"
        self._as_owner = []
        if self.uid != os.getuid():
            self._as_owner = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]

    @property
    def inner_work(self):
        """Where this machine has the sandbox's work folder."""
        return self.work

    def leftovers(self):
        return self.engine.cli("ps", "-aq").stdout.split() if self.engine else []

    def own_files(self):
        for path in (self.folder, *self.folder.rglob("*")) if self._as_owner else ():
            os.lchown(path, self.uid, self.uid)

    def cli(self, *words, **options):
        return self.bare(*self._as_owner, self.program, *words, timeout=400, **options)

    def ok(self, *words, **options):
        done = self.cli(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def sh(self, script, *flags, **options):
        return self.cli("sandbox", "exec", "-n", "box", *flags, "--", "sh", "-c", script, **options)

    def out(self, script, *flags, **options):
        done = self.sh(script, *flags, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self):
        return json.loads(self.ok("sandbox", "get", "box", "-o", "json"))

    def processes(self):
        """The ids of the sandbox's launcher, pid 1 and supervisor, as the host knows them."""
        (record,) = self.state.glob("gateway/sandboxes/*/run.json")
        names = json.loads(record.read_text())
        return {role: int(names[role].split()[0]) for role in ("launcher", "init", "supervisor")}

    def kill(self, pid=0):
        pid = pid or int((self.state / "gateway/gateway.pid").read_text())
        GatewayUser.kill(self, signal.SIGKILL, pid)

    def ticks(self):
        file = self.inner_work / "ticks"
        return file.stat().st_size if file.exists() else 0

    def await_ticking(self):
        before = self.ticks()
        eventually(lambda: self.ticks() > before)

    def await_stillness(self):
        """For as long as 25 ticks take, or 100 under emulation."""
        before = None
        while before != (before := self.ticks()):
            time.sleep(2 if self.driver == "vm" else 0.5)

    def close(self):
        if (self.state / "gateway/gateway.db").exists():
            self.cli("sandbox", "delete", "--all")
            self.cli("gateway", "stop")
        super().close()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
