import json
from pathlib import Path

import pytest

from nacre._policy.compose import default_policy, extend
from nacre._policy.decide import Engine, Route
from nacre._policy.identity import Caller
from nacre._policy.model import PolicyError
from nacre._providers.catalog import BUILTIN_FOLDER, builtin_ids, find_profile
from nacre._providers.load import load_profile, parse_profile
from nacre._providers.profile import provider_rule
from tests.policy.build import (
    CURL,
    HOST,
    PYTHON,
    allow,
    endpoint,
    errors,
    forwarded,
    line_of,
    present,
    rest,
    text,
)

GIT = Caller("/usr/bin/git")
MODELS = {
    "anthropic": ("api.anthropic.com", "ANTHROPIC_API_KEY", "x-api-key"),
    "openai": ("api.openai.com", "OPENAI_API_KEY", "authorization"),
    "openrouter": ("openrouter.ai", "OPENROUTER_API_KEY", "authorization"),
    "nvidia": ("integrate.api.nvidia.com", "NVIDIA_API_KEY", "authorization"),
}
TOKEN = {"name": "token", "env_vars": ["API_TOKEN"]}
GRANT = {"token_endpoint": "https://id.example.org/token"}
OAUTH = {"strategy": "oauth2_refresh_token"}


def profile(**fields):
    base = {"id": "api", "display_name": "API", "credentials": [TOKEN]}
    return present(base | {"endpoints": [rest(access="full")], "binaries": [CURL.path]} | fields)


def parse(document):
    return parse_profile(text(document), "api.yaml")


def connect(name, caller, host, port=443):
    found, _ = find_profile(name)
    policy = extend(default_policy(), [provider_rule(found, found.id)])
    return Engine(policy, {}).connect(caller, host, port)


def check(bad, good, field, words):
    (error,) = errors(bad, parse_profile)
    assert (error.field, error.origin.line) == (field, line_of(field, bad))
    assert error.fix
    assert words in str(error)
    assert parse(good)


def test_the_built_in_ids():
    others = "github github-write aws aws-s3 aws-bedrock google-vertex-ai pypi npm"
    agents = "claude-code codex opencode copilot cursor"
    assert builtin_ids() == sorted([*MODELS, *others.split(), *agents.split()])


@pytest.mark.parametrize("name", builtin_ids())
def test_a_built_in_passes_the_checks_that_it_is_spared_at_start(name):
    checked, warnings = load_profile(str(Path(BUILTIN_FOLDER, f"{name}.yaml")))
    assert checked.id == name
    assert all(w.field == "binaries" and not checked.binaries for w in warnings)
    assert all(endpoint.enforcement == "enforce" for endpoint in checked.endpoints)
    found, warnings = find_profile(name)
    assert (found.builtin, str(found.origin), warnings) == (True, f"provider {name}", [])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_profile_opens_one_host_to_any_program(name):
    host, variable, header = MODELS[name]
    found, _ = find_profile(name)
    assert [(c.env_vars, c.header_name.lower()) for c in found.credentials] == [
        ((variable,), header)
    ]
    assert [(e.host, e.ports) for e in found.endpoints] == [(host, (443,))]
    route = connect(name, PYTHON, host)
    assert forwarded(route, "POST /v1/messages", "DELETE /v1/files/1") == ["POST /v1/messages"]


@pytest.mark.parametrize("name", ["github", "github-write"])
def test_a_github_profile_admits_only_its_own_programs(name):
    helper = Caller("/usr/lib/git-core/git-remote-http", (GIT.path,))
    assert isinstance(connect(name, helper, "github.com"), Route)
    assert not isinstance(connect(name, CURL, "github.com"), Route)
    assert not isinstance(connect(name, GIT, "github.com", 22), Route)


@pytest.mark.parametrize(
    ("host", "request_line", "profiles"),
    [
        ("github.com", "GET /o/r.git/info/refs?service=git-upload-pack", "github github-write"),
        ("github.com", "POST /o/r.git/git-upload-pack", "github github-write"),
        ("github.com", "POST /o/r.git/git-receive-pack", "github-write"),
        ("github.com", "POST /settings/keys", ""),
        ("api.github.com", "GET /repos/o/r/branches/a%2Fb", "github github-write"),
        ("api.github.com", "POST /repos/o/r/pulls", "github-write"),
        ("api.github.com", "PATCH /repos/o/r/pulls/1", "github-write"),
        ("api.github.com", "POST /repos/o/r/issues/1/comments", "github-write"),
        ("api.github.com", "PUT /repos/o/r/pulls/1/merge", ""),
        ("api.github.com", "POST /repos/o/r%2Fhooks%2Fx/pulls", ""),
        ("api.github.com", "PATCH /repos/o/r/pulls/1%2Fx", ""),
        ("api.github.com", "POST /user/keys", ""),
        ("api.github.com", "DELETE /repos/o/r", ""),
        ("api.github.com", "POST /graphql", ""),
    ],
)
def test_what_the_github_profiles_allow(host, request_line, profiles):
    routes = {name: connect(name, GIT, host) for name in ("github", "github-write")}
    assert [name for name in routes if forwarded(routes[name], request_line)] == profiles.split()


@pytest.mark.parametrize(
    ("name", "host", "allowed", "refused"),
    [
        ("claude-code", "api.anthropic.com", "POST /v1/messages?beta=true", "POST /api/oauth/key"),
        ("codex", "chatgpt.com", "POST /backend-api/codex/responses", "GET /backend-api/me"),
        ("copilot", "api.github.com", "GET /copilot_internal/user", "GET /user/repos"),
        ("copilot", "api.github.com", "GET /copilot/mcp_registry",
         "GET /copilot_internal/v2/token"),
        ("copilot", "api.business.githubcopilot.com", "POST /responses", "POST /mcp/readonly"),
        ("cursor", "agentn.global.api5.cursor.sh", "POST /agent/Run", "DELETE /agent"),
        ("aws-s3", "b.s3.eu-west-1.amazonaws.com", "PUT /a%2Fb", "DELETE /a"),
        ("aws-s3", "s3.amazonaws.com", "GET /b/a", "DELETE /b"),
        ("aws-bedrock", "bedrock-runtime.us-east-1.amazonaws.com", "POST /model/a%2Fb/invoke",
         "POST /async-invoke"),
        ("aws-bedrock", "bedrock.us-east-1.amazonaws.com", "GET /inference-profiles",
         "POST /inference-profiles"),
        ("google-vertex-ai", "aiplatform.eu.rep.googleapis.com",
         "POST /v1/projects/p/locations/eu/publishers/google/models/gemini-2.5:generateContent",
         "POST /v1/projects/p/locations/eu/customJobs"),
    ],
)  # fmt: skip
def test_what_the_other_built_ins_allow_any_program(name, host, allowed, refused):
    assert forwarded(connect(name, PYTHON, host), allowed, refused) == [allowed]


def test_a_file_cannot_stand_in_for_a_built_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("openai", "openai.yaml"):
        Path(name).write_text(text(profile(id="openai", category="inference")))
    assert find_profile("openai")[0].endpoints[0].host == "api.openai.com"
    for path in ("./openai", "openai.yaml"):
        assert isinstance(connect(path, CURL, HOST), Route)
        assert not isinstance(connect(path, PYTHON, HOST), Route)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("GitHub", "did you mean 'github'?"),
        ("zzz", "the path of a profile file"),
        ("", "no built-in profile"),
        ("./missing.yaml", "cannot open"),
    ],
)
def test_a_profile_that_is_not_found(name, words):
    with pytest.raises(PolicyError) as caught:
        find_profile(name)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("name", "key"), [("Team-Ledger", "team_ledger"), ("_a.b_", "a_b"), ("--", "unnamed")]
)
def test_the_key_of_the_added_rule(name, key):
    added = provider_rule(parse(profile())[0], name)
    rules = extend(default_policy(), [added, added]).rules
    assert [(rule.key, rule.name) for rule in rules] == [
        (f"_provider_{key}{end}",) * 2 for end in ("", "_2")
    ]


@pytest.mark.parametrize(
    "save", [text, json.dumps, lambda d: "\ufeff" + text(d).replace("\n", "\r\n")]
)
def test_a_profile_file_with_the_spellings_that_only_profiles_have(tmp_path, save):
    rpc = {"protocol": "json-rpc", "rules": [{"allow": {"method": "a"}}]}
    document = profile(
        display_name="Café 😀",
        binaries=["/a", {"path": "/b"}],
        endpoints=[
            rest(rules=[allow("GET", "/", query={"q": {"glob": "x*"}})]),
            rest(port=80, json_rpc_max_body_bytes=9, **rpc),
        ],
    )
    (tmp_path / "api.yaml").write_bytes(save(document).encode())
    found, _ = find_profile(str(tmp_path / "api.yaml"))
    assert (found.display_name, found.category, found.builtin) == ("Café 😀", "other", False)
    assert [binary.path for binary in found.binaries] == ["/a", "/b"]
    assert found.endpoints[0].rules[0].query == (("q", ("x*",)),)
    assert found.endpoints[1].max_body_bytes == 9


def test_an_unknown_key_is_ignored_with_a_warning():
    assert parse(profile())[1] == []
    found, warnings = parse(profile(endpoints=[rest(access="full", weight=1)], colour="red"))
    assert found.endpoints[0].access == "full"
    assert [warning.field for warning in warnings] == ["endpoints[0].weight", "colour"]


@pytest.mark.parametrize(
    ("key", "meant"), [("deny_rule", "deny_rules"), ("Enforcment", "enforcement")]
)
def test_a_misspelt_key_is_an_error(key, meant):
    with pytest.raises(PolicyError, match=f"did you mean '{meant}'"):
        parse(profile(endpoints=[rest(access="full", **{key: []})]))


def test_features_that_a_run_cannot_honour_are_noted():
    using = profile(
        credentials=[TOKEN | {"token_grant": GRANT}], files=[{"path": "a", "content": ""}]
    )
    assert parse(using)[0].unsupported == ("token_grant",)
    assert parse(profile())[0].unsupported == ()


def test_a_secret_pasted_as_a_variable_is_not_shown():
    (error,) = errors(profile(credentials=[TOKEN | {"env_vars": ["sk-made-up"]}]), parse_profile)
    assert error.field == "credentials[0].env_vars[0]"
    assert "made-up" not in str(error)


def file(**fields):
    return {"files": [{"path": "a", "content": "{{config.a-1}}"} | fields]}


# fmt: off
@pytest.mark.parametrize(("bad", "good", "field", "words"), [
    ({"id": ...}, {}, "id", "required"),
    *(({"id": bad}, {"id": "a-1"}, "id", "kebab-case") for bad in ("", "Api", "a_b", "-a", "a\n")),
    ({"display_name": ...}, {}, "display_name", "required"),
    ({"display_name": " "}, {}, "display_name", "empty"),
    ({"category": "Inference"}, {"category": "inference"}, "category", "'inference'?"),
    ({"credentials": TOKEN}, {"credentials": []}, "credentials", "write a list"),
    ({"credentials": [TOKEN, {"name": "token"}]}, {"credentials": [TOKEN, {"name": "b"}]},
     "credentials[1].name", "already used"),
    ({"credentials": [TOKEN, TOKEN | {"name": "b"}]}, {}, "credentials[1].env_vars[0]", "twice"),
    ({"discovery": {"credentials": ["tokn"]}}, {"discovery": {"credentials": ["token"]}},
     "discovery.credentials[0]", "did you mean 'token'?"),
    ({"binaries": [{"path": "/a", "harness": True}]}, {"binaries": [{"path": "/a", "note": 1}]},
     "binaries[0].harness", "remove it"),
    *(({"endpoints": [bad]}, {}, f"endpoints[0]{field}", words) for bad, field, words in [
        (rest(host=..., access="full", allowed_ips=["10.0.0.1"]), ".host", "required"),
        (rest(host="", access="full", allowed_ips=["10.0.0.1"]), ".host", "needs a host"),
        (rest(host="*.org", access="full"), ".host", "three labels"),
        (rest(access="full", rules=[]), ".rules", "empty"),
        (rest(access="full", deny_rules=[]), ".deny_rules", "empty"),
        (rest(protocol="mcp", mcp={"max_body_bytes": 9}), ".mcp.max_body_bytes", "unknown field"),
        (rest(access="full", tls="skip"), "", "not inspected"),
        (endpoint(protocol="tcp"), "", "not inspected"),
    ]),
    ({"endpoints": [endpoint()]}, {"endpoints": [endpoint()], "credentials": []},
     "endpoints[0]", "not inspected"),
    ({"endpoints": [endpoint()]}, {"endpoints": [endpoint(allow_uninspected_credentials=True)]},
     "endpoints[0]", "not inspected"),
    ({"endpoints": [rest(access="full"), rest(access="full", enforcement=...)]},
     {"endpoints": [rest(access="full")] * 2}, "endpoints[1]", "ambiguous"),
    (file(path="../a"), file(), "files[0].path", ".. component"),
    (file(content="{{secret.a}}"), file(), "files[0].content", "{{config.KEY}}"),
    (file(content="a" * 65537), file(content="a" * 65536), "files[0].content", "64 KiB"),
    (file(env_var="$A"), file(env_var="A"), "files[0].env_var", "not a variable"),
    *(({"nacre": bad}, {"nacre": good}, f"nacre.{field}", words) for bad, good, field, words in [
        ({"enviroment": {}}, {"environment": {}}, "enviroment", "did you mean 'environment'?"),
        ({"environment": {"A": "{{credential.tokn}}"}},
         {"environment": {"A": "{{credential.token}}"}}, "environment.A", "no meaning here"),
        *(({"home": [{"path": bad}]}, {"home": [{"path": ".a/b"}]}, "home[0].path", "component")
          for bad in ("../a", "/etc/a", "a/./b", "a/")),
        ({"home": [{"path": "a"}, {"path": "a/b"}]}, {"home": [{"path": "a"}, {"path": "ab"}]},
         "home[1].path", "within"),
        ({"home": [{"path": "a", "writable": True}]},
         {"home": [{"path": "a", "writable": True, "content": ""}]}, "home[0].writable", "read"),
    ]),
])
def test_errors_in_a_profile(bad, good, field, words):
    check(profile(**bad), profile(**good), field, words)


@pytest.mark.parametrize(("bad", "mend", "field", "words"), [
    ({"name": ...}, TOKEN, "name", "required"),
    *(({"env_vars": [bad]}, {"env_vars": ["v_1"]}, "env_vars[0]", words) for bad, words in [
        ("", "not a variable"), ("$A", "not a variable"), ("v1_A", "reserved"),
        (f"s{'0' * 64}_A", "reserved"),
    ]),
    ({"auth_style": "Bearer"}, {"auth_style": "basic"}, "auth_style", "'bearer'?"),
    *(({"auth_style": style}, {needed: value}, needed, "needs") for style, needed, value in [
        ("bearer", "header_name", "Authorization"), ("header", "header_name", "x-key"),
        ("query", "query_param", "key"), ("path", "path_template", "/{credential}"),
    ]),
    *(({"auth_style": "path", "path_template": bad}, {"path_template": "/a{credential}"},
       "path_template", "exactly once") for bad in ("/a", "/{credential}/{credential}")),
    *(({"header_name": bad}, {"header_name": "x-key"}, "header_name", "cannot carry")
      for bad in ("Host", "content-length", "x-key:", "a\r\nb")),
    ({"nacre": {"hosts": ["other.example"]}}, {"nacre": {"hosts": [HOST]}}, "nacre.hosts",
     "no endpoint"),
    ({"nacre": {"host": [HOST]}}, {"nacre": {}}, "nacre.host", "did you mean 'hosts'?"),
    ({"refresh": {}}, {"refresh": OAUTH}, "refresh.strategy", "required"),
    ({"refresh": OAUTH, "stable_placeholder": True}, {"refresh": {"strategy": "external"}},
     "stable_placeholder", "cannot be combined"),
    *(({"refresh": OAUTH | bad}, {"refresh": OAUTH | good}, f"refresh.{next(iter(bad))}", words)
      for bad, good, words in [
        ({"refresh_before": "5m"}, {"refresh_before": "0s"}, "not a duration"),
        ({"max_lifetime": "0s"}, {"max_lifetime": "0.5s"}, "cannot be zero"),
        ({"max_lifetime": "9s", "max_lifetime_seconds": 9}, {"max_lifetime_seconds": 9}, "too"),
    ]),
    *(({"refresh": OAUTH | {"additional_outputs": [{"output": "o", "credential": name}]}},
       {"refresh": OAUTH | {"additional_outputs": [{"output": "o", "credential": "second"}]}},
       "refresh.additional_outputs[0].credential", words)
      for name, words in [("none", "no credential"), ("subject", "one variable")]),
    *(({"token_grant": {"token_endpoint": bad}}, {"token_grant": {"token_endpoint": good}},
       "token_grant.token_endpoint", "HTTPS") for bad, good in [
        ("http://id.example.org", "http://id.auth.svc.cluster.local:8080/t"),
        ("http://localhost.example.org", "http://localhost:8080"),
    ]),
    ({"token_grant": GRANT, "auth_style": "basic"}, {"auth_style": ""}, "token_grant", "a header"),
    *(({"token_grant": GRANT | {"grant_type": "token_exchange"} | bad},
       {"token_grant": GRANT | {"grant_type": "token_exchange", "subject_token": {
           "source": "provider_credential", "credential": "subject"}}},
       f"token_grant.subject_token{field}", words) for bad, field, words in [
        ({}, "", "needs a subject_token"),
        ({"subject_token": {"source": "provider_credential", "credential": "second"}},
         ".credential", "remove its env_vars"),
    ]),
])
def test_errors_in_a_credential(bad, mend, field, words):
    others = [{"name": "second", "env_vars": ["SECOND"]}, {"name": "subject"}]
    bad, good = (profile(credentials=[present(TOKEN | c), *others]) for c in (bad, bad | mend))
    check(bad, good, f"credentials[0].{field}", words)
# fmt: on


def test_an_assumed_role_must_fill_the_three_aws_variables():
    names = ["secret_access_key", "session_token"]

    def aws(variable="AWS_ACCESS_KEY_ID", mapped=names):
        outputs = [{"output": name, "credential": name} for name in mapped]
        refresh = {"strategy": "aws_sts_assume_role", "additional_outputs": outputs}
        others = [{"name": name, "env_vars": [f"AWS_{name.upper()}"]} for name in names]
        return profile(
            credentials=[{"name": "id", "env_vars": [variable], "refresh": refresh}, *others]
        )

    check(aws("KEY"), aws(), "credentials[0].refresh.strategy", "AWS_ACCESS_KEY_ID")
    check(aws(mapped=names[:1]), aws(), "credentials[0].refresh.additional_outputs", "SESSION")
