"""A composed run against a boundary, with real links."""

import sys

import pytest

from nacre._policy.model import PolicyError
from tests.policy.build import endpoint, only, text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a run needs Linux")


@pytest.fixture
def refusal(tmp_path):
    """What `prove_within` says of a run, or nothing."""
    from nacre._runner.compose import compose
    from nacre._runner.options import Options
    from nacre._runner.within import prove_within

    for name in ("home", "work", "data/inner", "secret"):
        (tmp_path / name).mkdir(parents=True)
    environ = {"HOME": str(tmp_path / "home"), "PATH": "/usr/bin:/bin"}

    def prove(policy, boundary, boundary_providers=(), **options):
        (tmp_path / "boundary.yaml").write_text(text(boundary))
        if policy:
            (tmp_path / "policy.yaml").write_text(text(policy))
            options["policy"] = str(tmp_path / "policy.yaml")
        run = compose(Options(["true"], workdir=str(tmp_path / "work"), **options), environ)
        try:
            prove_within(run, str(tmp_path / "boundary.yaml"), boundary_providers, environ)
        except PolicyError as error:
            return str(error).replace(str(tmp_path), "")
        return ""

    return prove


def files(**fields):
    paths = {name: list(map(str, value)) for name, value in fields.items()}
    return {"version": 1, "filesystem_policy": {"include_workdir": True, **paths}}


def test_what_nacre_grants_by_itself_is_not_compared(refusal):
    assert refusal(None, {"version": 1}) == ""
    assert refusal(files(read_only=["/usr"], read_write=["/tmp"]), files()) == ""
    assert "filesystem write /usr" in refusal(files(read_write=["/usr"]), files())


def test_the_work_folder_is_where_it_is(refusal, tmp_path):
    def writing(name):
        return {"version": 1, "filesystem_policy": {"read_write": [str(tmp_path / name)]}}

    assert refusal(None, writing("")) == ""
    assert refusal(None, writing("data")).count("counterexample: filesystem write /work") == 1


def test_a_link_out_of_an_allowed_folder_is_followed(refusal, tmp_path):
    (tmp_path / "data/out").symlink_to(tmp_path / "secret")
    (tmp_path / "in").symlink_to(tmp_path / "data/inner")
    boundary = files(read_only=[tmp_path / "data"])
    assert refusal(files(read_only=[tmp_path / "in"]), boundary) == ""
    said = refusal(files(read_only=[tmp_path / "data/out"]), boundary)
    assert said.startswith("/policy.yaml:5: error: this goes beyond /boundary.yaml")
    assert said.endswith("counterexample: filesystem read /secret")


def test_a_link_that_an_agent_could_have_made_does_not_widen_the_boundary(refusal, tmp_path):
    flags = {"read_only": [str(tmp_path / "secret")]}
    for place, said in (("data", ""), ("work", "--ro /secret: error")):
        (tmp_path / place / "link").symlink_to(tmp_path / "secret")
        boundary = files(read_only=[tmp_path / place / "link"])
        assert refusal(None, boundary, **flags).partition(": this")[0] == said


def test_the_sandboxs_own_home_is_not_the_users(refusal, tmp_path):
    (keys := tmp_path / "home/.ssh").mkdir()
    assert "read /home/.ssh" in refusal(None, files(), read_only=[str(keys)])
    assert refusal(None, files(read_only=[keys]), read_only=[str(keys)]) == ""


def test_a_program_that_is_a_link_counts_as_its_target(refusal, tmp_path):
    (tmp_path / "data/tool").symlink_to(tmp_path / "secret/shell")
    (tmp_path / "data/other").symlink_to(tmp_path / "data/inner/tool")
    boundary = only(endpoint(), binaries=[f"{tmp_path}/data/**"])
    assert refusal(only(endpoint(), binaries=[f"{tmp_path}/data/other"]), boundary) == ""
    said = refusal(only(endpoint(), binaries=[f"{tmp_path}/data/tool"]), boundary)
    assert "binary=/secret/shell" in said


def test_a_deny_holds_through_links_and_in_nacres_own_grants(refusal, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "work")
    boundary = files(deny=[tmp_path / "link/.env"])
    assert refusal(files(deny=[".env"]), boundary) == ""
    assert "filesystem read /work/.env" in refusal(None, boundary)
    assert "filesystem read /etc/hosts" in refusal(None, files(deny=["/etc/hosts"]))


def test_flags_and_providers_are_part_of_the_run(refusal):
    boundary = only(endpoint(), binaries=["/**"])
    assert refusal(None, boundary, allow=["api.example.org"]) == ""
    assert "host=other.example.org:443" in refusal(None, boundary, allow=["other.example.org"])
    assert refusal(None, boundary, ["github"], providers=["github"]) == ""
    assert "provider github-write" in refusal(
        None, boundary, ["github"], providers=["github-write"]
    )


def test_what_is_not_proven_does_not_start(refusal):
    policy = {"version": 1, "process": {"run_as_user": "1500"}}
    assert refusal(policy, policy) == ""
    assert "not proven" in refusal(policy, {"version": 1})


def test_a_profile_gains_no_files_by_taking_a_permitted_id(refusal, tmp_path):
    (tmp_path / "home/notes").mkdir()
    profile = {"id": "github", "display_name": "x", "nacre": {"home": [{"path": "notes"}]}}
    (path := tmp_path / "github.yaml").write_text(text(profile))
    ours = [str(path)]
    assert "filesystem read /home/notes" in refusal(None, files(), ["github"], providers=ours)
    assert refusal(None, files(), ours, providers=ours) == ""
    assert refusal(None, files(read_only=[tmp_path / "home/notes"]), providers=ours) == ""
