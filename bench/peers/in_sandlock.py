"""python in_sandlock.py HOST [COMMAND...]

With no command, it runs `true` in a new sandbox for each line of input, and answers the status.
"""

import os
import sys

from sandlock import Sandbox

host, *command = sys.argv[1:]
home = os.environ["HOME"]


def sandbox() -> Sandbox:
    return Sandbox(
        fs_readable=["/usr", "/lib", "/bin", "/etc", "/proc", "/dev"],
        fs_writable=[os.getcwd(), os.environ["TMPDIR"], "/dev/null"],
        net_allow=[f"{host}:443"],
        http_allow=[f"GET {host}/v1/*"],
        http_ca=f"{home}/ca.pem",
        http_key=f"{home}/ca.key",
    )


if command:
    sys.exit(sandbox().run_interactive(command))
for _ in sys.stdin:
    print(sandbox().run(["true"]).exit_code, flush=True)
