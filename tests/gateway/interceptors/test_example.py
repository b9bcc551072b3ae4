"""examples/interceptor/README.md works as written."""

import re
import shutil
from pathlib import Path

from tests.lab import SYSTEM_PATH, need
from tests.lab.shell import Shell

ROOT = Path(__file__).parents[3]


def test_the_examples_commands(fresh_gateway, tmp_path):
    need("curl")
    user, own = fresh_gateway, str(tmp_path / "h")  # in place of a fixed folder in /tmp
    for folder in ("proto", "examples/interceptor"):
        shutil.copytree(ROOT / folder, user.work / folder)
    settings = user.work / "examples/interceptor/gateway.toml"
    settings.write_text(settings.read_text().replace("/tmp/house-rules", own))
    page = (ROOT / "examples/interceptor/README.md").read_text().replace("/tmp/house-rules", own)
    blocks = "".join(re.findall(r"(?ms)^```bash\n(.*?)^```", page))
    with Shell(user) as shell:
        shell.run(f"PATH={user.program.parent}:{SYSTEM_PATH}; trap 'kill $(jobs -p)' EXIT")
        for line in blocks.replace("\\\n", "").splitlines():
            output, expected = shell.run(line), line.partition("  # ")[2]
            assert expected in output and bool(shell.status) == ("interceptor" in expected), output
