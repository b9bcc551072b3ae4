import random
import subprocess

import pytest

from nacre._review import hunks
from tests.lab import need


@pytest.mark.parametrize("budget", [0, 300, hunks.MAX_COMPARISONS])
def test_a_diff_leads_from_the_old_file_to_the_new_at_any_budget(tmp_path, monkeypatch, budget):
    monkeypatch.setattr(hunks, "MAX_COMPARISONS", budget)
    chance, patch, wanted = random.Random(budget), [], {}
    for name in map(str, range(30)):
        old = [b"%d\n" % chance.randrange(20) for _ in range(chance.choice((0, 1, 5, 60)))]
        new = [chance.choice([line] * 9 + [b"", b"x\n"]) for line in old]
        wanted[name] = b"".join(new) + chance.choice((b"end\n", b"end"))
        (tmp_path / name).write_bytes(before := b"".join(old))
        patch += [f"--- a/{name}", f"+++ b/{name}", *hunks.hunks(before, wanted[name])]

    text = "\n".join([*patch, ""]).encode()
    subprocess.run([need("git"), "apply"], input=text, cwd=tmp_path, env={}, check=True)

    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == wanted
    assert any(line.startswith(" ") for line in patch) == bool(budget)
