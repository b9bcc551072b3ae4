"""The allow-list's decisions, with no gateway."""

import pytest

from nacre import _outbound
from nacre._gateway.config import Config, load_config
from nacre._gateway.errors import SetupError
from nacre._gateway.tenancy.config import HostAccess
from nacre._gateway.tenancy.host import AllowList
from nacre._policy.model import Origin, PathGrant, Policy
from nacre._workspace.allowance import allowance
from nacre._workspace.paths import WorkspaceError
from nacre._workspace.places import NO_WORKDIR, SPARE_HOME, Places
from nacre._workspace.view import plan_view


def listed(tmp_path, **settings):
    return AllowList(Config(1, host=HostAccess(**settings)), tmp_path)


def test_the_view_is_judged_as_it_is_built(tmp_path):
    """For a link that is planted after the policy was admitted."""
    for name in ("drop", "private"):
        (tmp_path / name).mkdir()
    allowed = allowance([], [f"{tmp_path}/drop"])
    places = Places(NO_WORKDIR, SPARE_HOME, f"{tmp_path}/state", allowed=allowed)
    asked = Policy(Origin(""), paths=(PathGrant(f"{tmp_path}/drop/x", False, Origin("")),))
    (tmp_path / "drop/x").mkdir()
    assert plan_view(asked, [], places, "", []).shows(f"{tmp_path}/drop/x")
    (tmp_path / "drop/x").rmdir()
    (tmp_path / "drop/x").symlink_to(tmp_path / "private")
    with pytest.raises(WorkspaceError, match="outside the host's allow-list"):
        plan_view(asked, [], places, "", [])


def test_an_entry_may_be_a_link_unless_a_sandbox_could_have_made_it(tmp_path):
    for name in ("drop", "private", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "data").symlink_to("disk")
    (tmp_path / "drop/inner").symlink_to(tmp_path / "private")
    allowed = allowance([f"{tmp_path}/data", f"{tmp_path}/drop/inner"], [f"{tmp_path}/drop"])
    names = "data/x", "disk/x", "drop/inner", "private"
    assert [allowed.admits(f"{tmp_path}/{n}", False) for n in names] == [True, True, False, False]


def test_the_account_s_home_is_hidden_unless_the_list_goes_into_it(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    above = listed(tmp_path, read_only=(str(tmp_path),))
    assert str(home) in above.private(guests=True) and str(home) not in above.private(guests=False)
    assert str(home) not in listed(tmp_path, read_only=(f"{home}/data",)).private(guests=True)


def test_an_image_is_listed_by_its_whole_name_or_its_folder(tmp_path):
    lists = listed(tmp_path, images=("ubuntu", "r.example/team/", "r.example/app:1")).lists_image
    assert all(map(lists, ("ubuntu:24.04", "r.example/team/a/b@sha256:0", "r.example/app:1")))
    others = (
        "ubuntu:5000/x",
        "ubuntu2",
        "r.example/team2/a",
        "r.example/app:2",
        "r.example/team/a.tar",
    )
    assert not any(map(lists, others))


def test_an_address_is_this_machine_s_if_the_kernel_says_so(lab):
    """Nothing is dialled."""
    for ip in ("127.8.9.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", lab.host("mine.example")):
        assert "host.ports" in _outbound.refusal(ip, 80, [443])
        assert not _outbound.refusal(ip, 443, [443])
    assert not any(_outbound.refusal(ip, 80, []) for ip in ("203.0.113.9", "2001:db8::9"))
    assert "link-local" in _outbound.refusal("169.254.1.1", 443, [443])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[host]\nread_only = ["data"]', "'data' is not an absolute path"),
        ('[host]\nread_write = ["//"]', "/ cannot be in `read_write`"),
        ("[host]\nports = [0]", "host.ports"),
        ('[host]\ndrivers = ["lxc"]', "each of `drivers` is one of"),
        ('[quota]\nmemory = "lots"', "memory lots: give a size"),
        ("[quota.workspaces.a]\nrunning = -1", ">= 0"),
        ("[quota.workspaces.a]\ndisk = 1", "unknown field `disk`"),
        ("[quota]\ndefault_cpu = 1\nmemory = '1Gi'", "`default_cpu` has no effect without `cpu`"),
        ("[quota.workspaces]\na.default_memory = '1Gi'\nb.memory = '1Gi'", "without `memory`"),
        ("[middleware]\nname = 'a'", "write [[middleware]]"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, said):
    (path := tmp_path / "gateway.toml").write_text(f"version = 1\n{text}")
    with pytest.raises(SetupError) as raised:
        load_config(path)
    assert said in str(raised.value)


def test_a_default_limit_may_be_for_a_total_in_the_other_table(tmp_path):
    text = (
        "[quota]\ndefault_cpu = 2\nmemory = '8G'\nworkspaces.a = {cpu = 4, default_memory = '1G'}"
    )
    (path := tmp_path / "gateway.toml").write_text(f"version = 1\n{text}")
    quota = load_config(path).quota.of("a")
    assert (quota.default_cpu, quota.default_memory) == (2, "1G")
