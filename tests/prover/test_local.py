"""Files, identity and Landlock."""

import pytest

from nacre._prover.findings import FileAccess
from tests.prover.sides import EXCEEDS, WITHIN, check


def files(**fields):
    return {"version": 1, "filesystem_policy": fields}


def witnesses(*args, **options):
    return [finding.witness for finding in check(*args, **options).findings]


def test_a_path_is_within_a_folder_above_it_if_no_link_leads_out():
    boundary = files(read_only=["/srv"], read_write=["/data"])
    answer = check(files(read_only=["/srv/a", "/data"], read_write=["/data/b"]), boundary)
    assert answer.result == WITHIN
    assert "link" in answer.assumptions[0]
    assert witnesses(files(read_only=["/srvx"], read_write=["/srv/a"]), boundary) == [
        FileAccess("read", "/srvx"),
        FileAccess("write", "/srv/a"),
    ]


def test_the_work_folder_is_decided_only_where_its_place_is_known_or_cannot_matter():
    working, data = files(include_workdir=True), files(read_write=["/data"])
    assert check(working, data).undecided[0].code == "unresolved_workdir"
    assert check(working, data, workdir="/data/a").result == WITHIN
    assert witnesses(working, data, workdir="/home") == [FileAccess("write", "/home")]
    assert check(working, files(read_only=["/data"])).result == EXCEEDS
    assert check(working, working).result == WITHIN


@pytest.mark.parametrize("workdir", [None, "/w"])
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (".env", ".env*"),
        ("./.env", ".env"),
        ("keys/a", "keys/"),
        ("/w/a/*.pem", "/w/a"),
        ("/w/*/id", "/w/**/id"),
        ("a/*.pem", "*.pem"),
    ],
)
def test_what_the_boundary_denies_must_stay_denied(narrow, wide, workdir):
    less, more = (files(include_workdir=True, deny=[pattern]) for pattern in (narrow, wide))
    assert check(more, less, workdir=workdir).result == WITHIN
    (witness,) = witnesses(less, more, workdir=workdir)
    assert witness.hidden_by == wide.rstrip("/")


def test_a_deny_outside_the_candidates_grants_need_not_be_repeated():
    boundary = files(read_only=["/srv"], deny=["/srv/keys"])
    assert check(files(read_only=["/srv/www"]), boundary).result == WITHIN
    for inside in ("/srv", "/srv/keys/a"):
        assert check(files(read_only=[inside]), boundary).result == EXCEEDS


@pytest.mark.parametrize(
    ("candidate", "boundary", "result"),
    [
        ("sandbox", "", WITHIN),
        ("root", "0", WITHIN),
        ("1500", "root", WITHIN),
        ("0", "", EXCEEDS),
        ("1500", "1600", EXCEEDS),
        ("1000", "sandbox", "unsupported"),
    ],
)
@pytest.mark.parametrize("field", ["run_as_user", "run_as_group"])
def test_identity(field, candidate, boundary, result):
    sides = ({"version": 1, "process": {field: name}} for name in (candidate, boundary))
    assert check(*sides).result == result


def test_landlock_may_only_get_stricter():
    hard = {"version": 1, "landlock": {"compatibility": "hard_requirement"}}
    assert check(hard, {"version": 1}).result == WITHIN
    assert [finding.kind for finding in check({"version": 1}, hard).findings] == ["landlock"]


@pytest.mark.parametrize("pattern", ["~/.ssh", "../keys"])
def test_a_deny_that_could_hide_nothing_is_not_passed_over(pattern):
    assert check(files(), files(deny=[pattern])).result == "unsupported"
