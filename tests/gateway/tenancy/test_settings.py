"""State that was served with settings is not served without them."""

import pytest

from nacre._gateway.config import load_config
from nacre.sdk import NacreError
from tests.gateway.tenancy.conftest import policy, status, toml
from tests.lab.storage import command, new_key, settings

REFUSED = "last served with settings for"


def test_no_gateway_starts_without_them_to_stop_a_guest_s_sandbox(site):
    owner, listed = site.owner, f"[host]\n{toml(read_only=[site.files])}"
    site.serve(listed)
    site.guest().create("kept", policy=policy(read_only=["/usr", "/lib", "/etc", site.files]))
    owner.kill()

    for words in (("sandbox", "list"), ("gateway", "serve")):
        ran = owner.cli(*words)
        assert ran.returncode == 1 and f"{REFUSED} host" in ran.stderr, ran.stderr
        assert str(owner.folder_of_state / "needs-settings") in ran.stderr

    owner.serve(f"version = 1\n{listed}")
    assert status(owner, "kept")[0] == "READY"
    owner.kill()
    owner.serve("version = 1")
    owner.restart()


def test_a_restore_counts_as_serving(users):
    first, second, key = users(), users(), new_key()
    first.serve(settings(first, key=key))
    assert first.cli("gateway", "backup", "copy").returncode == 0
    text = settings(second, "[quota]\nrunning = 1", key=key)
    assert command(second, text, "restore", first.work / "copy").returncode == 0

    with pytest.raises(NacreError, match=f"{REFUSED} quota"):
        second.call("Health")
    (second.folder_of_state / "needs-settings").unlink()
    second.kill()  # the one that it starts in order to ask for its pid


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("driver = 'vm'\nmonitor.listen = '127.0.0.1:1'\n[database]", ""),
        ("tcp.listen = '127.0.0.1:1'", ""),
        ("tcp.listen = '127.0.0.1:1'\ndriver = 'vm'\nimage = 'a'", "driver image"),
        ("tcp.listen = '127.0.0.1:1'\noidc.issuer = 'https://id.example'", "oidc"),
        ("otlp.endpoint = 'http://a.example'\n[host]\n[quota]", "host quota otlp"),
        ("[[interceptors]]\nname = 'a'\ngrpc_endpoint = 'unix:///a'", "interceptors"),
        ("[[middleware]]\nname = 'a'\ngrpc_endpoint = 'https://a.example'", "middleware"),
    ],
)
def test_which_settings_count(tmp_path, text, names):
    (path := tmp_path / "gateway.toml").write_text(f"version = 1\n{text}")
    assert load_config(path).governing == names.split()


def test_a_quota_for_a_workspace_that_is_not_there_is_pointed_out(fresh_gateway):
    fresh_gateway.serve("version = 1\n[quota.workspaces]\ndefault.gpus = 0\nreserch.gpus = 0")
    [warning] = [line for line in fresh_gateway.log.read_text().splitlines() if "quota" in line]
    assert "'reserch', and there is no such workspace" in warning
