"""Files as people save them, and the budgets of the parser."""

import json
import os

import pytest
import yaml

from nacre._policy.document import parse_document
from nacre._policy.load import load_policy
from nacre._policy.model import PolicyError
from tests.policy.build import allow, errors, load, only, rest, text

POLICY = """\
version: 1
network_policies:
  api:
    name: Café 😀
    binaries:
      - path: /usr/bin/curl
    endpoints:
      - host: api.example.org
        port: 443
"""
DATA = yaml.safe_load(POLICY)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "policy.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


def refusal(call, *args):
    with pytest.raises(PolicyError) as caught:
        call(*args)
    (problem,) = caught.value.problems
    return problem


@pytest.mark.parametrize(
    ("content", "line"),
    [
        pytest.param(POLICY, 8, id="plain"),
        pytest.param("\ufeff" + POLICY, 8, id="BOM"),
        pytest.param(POLICY.replace("\n", "\r\n"), 8, id="CRLF"),
        pytest.param(POLICY.replace("\n", "\r"), 8, id="CR"),
        pytest.param(POLICY.rstrip(), 8, id="no final line break"),
        pytest.param(POLICY.replace("\n", "\n\n"), 15, id="blank lines"),
        pytest.param(POLICY.replace("\n", " \t\n"), 8, id="trailing blanks"),
        pytest.param(POLICY.replace("\n", "  # note\n"), 8, id="comments"),
        pytest.param(f"---\n{POLICY}...\n", 9, id="document markers"),
        pytest.param(POLICY.replace(": 443", ":\t443"), 8, id="tab after a colon"),
        pytest.param(json.dumps(DATA), 1, id="JSON with escapes"),
        pytest.param("\ufeff" + json.dumps(DATA, separators=(",", ":")), 1, id="dense JSON"),
        pytest.param(json.dumps(DATA, indent="\t", ensure_ascii=False), 12, id="JSON with tabs"),
    ],
)
def test_forms_that_mean_the_same(saved, content, line):
    path = saved(content)
    policy, warnings = load_policy(path)
    (rule,) = policy.rules
    assert (rule.name, rule.binaries[0].path, warnings) == ("Café 😀", "/usr/bin/curl", [])
    assert rule.endpoints[0][:3] == ((path, line), "api.example.org", (443,))


# fmt: off
@pytest.mark.parametrize(("old", "new", "line", "words"), [
    ("        port", "\tport", 9, "on line 9, indent with spaces, not tabs"),
    ("        port", "       port", 9, "check the indentation"),
    ("version: 1", "version:\xa01", 2, "on line 1, replace the no-break"),
    ("version", "```yaml\nversion", 1, "Markdown fence"),
    ("version", "// note\nversion", None, "start the comment with #"),
    ("443\n", "443\n        port: 80\n", 10, "duplicate key 'port'\n  merge it with line 9"),
    ("443\n", '443\n"version": 1\n', 10, "duplicate key 'version'"),
    ("port", "Port", 9, "did you mean 'port'?"),
    ("443", "0443", 9, "whole number"),
    ("443", "!!python/name:os.system", 9, "tag"),
    ("api.example.org", "*.example.org", 8, "in quotes"),
    ("api.example.org", "*db", 8, "in quotes"),
    ("api.example.org", '"api', None, "not valid YAML"),
    ("port: 443", "<<: {port: 443}", 9, "merge keys"),
    ("port: 443", "[a]: 443", 9, "a key must be a string"),
    ("443\n", "443\n---\nversion: 1\n", 10, "more than one document"),
    ("curl", "curl\0", 6, "plain UTF-8 text"),
    ("Café 😀", '"\\ud83d"', 4, "Unicode"),
])
def test_a_slip_is_refused_with_its_cause(saved, old, new, line, words):
    assert load_policy(saved(POLICY))
    problem = refusal(load_policy, saved(POLICY.replace(old, new)))
    assert words in str(problem)
    assert line in (problem.origin.line, None)
# fmt: on


@pytest.mark.parametrize(
    ("encoding", "line"), [("cp1252", 4), ("utf-16", 1), ("utf-16-le", 4), ("utf-32", 1)]
)
def test_other_encodings_are_refused(saved, encoding, line):
    content = POLICY.replace("😀", "")
    assert load_policy(saved(content.encode()))
    problem = refusal(load_policy, saved(content.encode(encoding)))
    assert (problem.origin.line, problem.message) == (line, "the file is not UTF-8")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        *((content, "is empty") for content in ("", "\ufeff", " \n", "# note\n", "---\n", "null")),
        *((content, "expected a map") for content in ("[]", "version", "- version: 1", "0")),
        ("{}", "required"),
    ],
)
def test_a_file_with_no_policy_is_not_the_default_policy(saved, content, words):
    assert load_policy(saved("version: 1"))
    assert words in refusal(load_policy, saved(content)).message


def test_only_a_regular_file_is_read(saved, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(saved(POLICY))
    assert load_policy(str(tmp_path / "link"))
    assert "not a regular file" in refusal(load_policy, str(tmp_path / "pipe")).message
    assert "Is a directory" in refusal(load_policy, str(tmp_path)).message
    assert "No such file" in refusal(load_policy, str(tmp_path / "missing")).message


@pytest.mark.parametrize("word", ["no", "on", "Yes", "2025-11-25", "1:30", "007", "1_000", "1.2.3"])
def test_words_that_older_yaml_would_convert_stay_strings(word):
    policy = text(only(rest(rules=[allow("GET", "/", query={"WORD": "WORD"})])))
    (matcher,) = load(policy.replace("WORD", word)).rules[0].endpoints[0].rules
    assert matcher.query == ((word, (word,)),)


def test_json_that_only_looks_like_an_escape_is_kept():
    name = "\\ud83d\\ude00 \\😀"
    policy = {"version": 1, "network_policies": {"a": {"name": name}}}
    assert load(json.dumps(policy)).rules[0].name == name


def test_an_alias_repeats_a_value_and_cannot_hold_itself():
    policy = load(POLICY.replace("api:", "api: &api") + "  again: *api\n")
    assert [rule.endpoints[0].ports for rule in policy.rules] == [(443,), (443,)]
    assert "no earlier anchor" in errors("version: &a [*a]")[0].message


def test_defaults():
    bare, with_section = load("version: 1"), load("version: 1\nfilesystem_policy: {}")
    assert (bare.include_workdir, with_section.include_workdir) == (True, False)
    assert (bare.landlock, bare.run_as_user, bare.paths, bare.rules) == ("best_effort", "", (), ())


def test_empty_values_mean_unset():
    unset = {"path": "", "ports": [], "rules": [], "graphql_max_body_bytes": 0, "tls": None}
    first, second = (load(only(rest(access="full", **more))) for more in ({}, unset))
    assert first.rules[0].endpoints == second.rules[0].endpoints


def test_paths_are_normalised_lexically():
    policy = load({"version": 1, "filesystem_policy": {"read_only": ["//a/./b//", "/."]}})
    assert [grant.path for grant in policy.paths] == ["/a/b", "/"]


def items(count, item="a"):
    return "[" + ",".join([item] * count) + "]"


@pytest.mark.parametrize(
    ("make", "limit", "words"),
    [
        (lambda n: "a" * n, 4 << 20, "larger than 4 MiB"),
        (lambda n: "[" * n + "]" * n, 64, "nested more than 64"),
        (lambda n: f"[&a {'[' * 40}{']' * 40}, {'[' * n}*a{']' * n}]", 23, "nested more than 64"),
        (items, 10_000, "10,000 entries"),
        (lambda n: "".join(f"k{i}: a\n" for i in range(n)), 10_000, "10,000 entries"),
        (lambda n: f"[&a [&b {items(3000)}{',*b' * 5}]{',*a' * n}]", 4, "100,000 keys and values"),
        (lambda n: f"[&a {'a' * (1 << 20)}{',*a' * n}]", 3, "4 MiB with aliases"),
        (lambda n: f"[&a a{',*a' * n}]", 5, "5 aliases of one anchor"),
        (lambda n: "".join(f"- [&a{i} a, *a{i}]\n" for i in range(n)), 100, "100 aliases"),
    ],
)
def test_budgets(make, limit, words):
    assert parse_document(make(limit), "p").value
    assert words in refusal(parse_document, make(limit + 1), "p").message


def test_a_file_may_have_4_mib(saved):
    padded = "version: 1\n#".ljust(4 << 20, "a")
    assert load_policy(saved(padded))
    assert "4 MiB" in refusal(load_policy, saved(padded + "a")).message


def test_hostile_depth_and_length_give_a_short_error():
    for content in ("[" * 100_000, "version: " + "9" * 100_000, f"? {'k' * 100_000}\n: 1"):
        assert len(str(errors(content)[0])) < 500
