"""`nacre provider` and `nacre sandbox provider`."""

import json
import time

import pytest

from nacre._api import pb
from nacre.sdk import NacreError
from tests.lab.gateway import eventually

# One process, which keeps the placeholder that it started with. Each new file asks for a request.
ASKER = """
while :; do
  if [ -e ask ]; then
    rm ask; curl -sS -H "Authorization: Bearer $API_TOKEN" "$0" > next 2>&1; mv next answer
  fi
  sleep 0.02
done
"""
ASK = "touch ask; until [ -e answer ]; do sleep 0.02; done; cat answer; rm answer"


def test_a_key_from_the_environment_is_stored_used_and_never_shown(gateway, cli, serve):
    server, key = serve("integrate.api.nvidia.com"), "nvapi-made-up-0123456789"
    line = ("provider", "create", "--name", "my-nvidia", "--type", "nvidia")
    line += ("--credential", "NVIDIA_API_KEY")
    assert "NVIDIA_API_KEY is not set" in cli.error(*line)
    made = gateway.cli(*line, env={"NVIDIA_API_KEY": key})
    assert (made.stdout, made.stderr) == ("✓ Created provider my-nvidia\n", "")

    cli.ok("sandbox", "create", "--name", "models", "--provider", "my-nvidia")
    echoed = cli.ok("sandbox", "exec", "models", "--", "curl", "-sS", server.url)
    assert server.requests[0].headers["Authorization"] == f"Bearer {key}"
    assert "Bearer openshell:resolve:env:" in echoed

    table, shown = cli.ok("provider", "list"), cli.ok("provider", "get", "my-nvidia")
    assert table.split()[:4] == ["NAME", "TYPE", "CREDENTIAL_KEYS", "CONFIG_KEYS"]
    assert "Credential keys: NVIDIA_API_KEY" in shown
    (listed,) = cli.json("sandbox", "provider", "list", "models")["providers"]
    assert listed in cli.json("provider", "list")["providers"]
    assert (listed["type"], listed["credential_keys"]) == ("nvidia", ["NVIDIA_API_KEY"])
    assert key not in echoed + table + shown + json.dumps(listed)

    refused = cli("provider", "delete", "my-nvidia", "absent")
    assert (refused.returncode, "is attached to models" in refused.stderr) == (1, True)
    assert "already gone" in refused.stdout
    cli.ok("sandbox", "delete", "models")
    assert cli.ok("provider", "delete", "my-nvidia") == "✓ Deleted provider my-nvidia\n"
    assert "my-nvidia" not in cli.ok("provider", "list", "--names")


def test_rotation_reaches_a_running_process_and_detaching_revokes_at_once(api, cli, gateway):
    api.store()
    gateway.create(api.name, "sh", "-c", ASKER, api.server.url, providers=[api.name])

    def ask():
        return gateway.run_in(api.name, "sh", "-c", ASK).stdout

    assert ask() == "fine"
    cli.ok("provider", "update", api.name, "--credential", "API_ALIAS=made-up-two")
    assert ask() == "fine"
    # A rule of its own keeps the host open, so that only the key is taken away.
    endpoint = f"{api.server.name}:443:read-write:rest:enforce"
    cli.ok("policy", "update", api.name, "--add-endpoint", endpoint, "--binary", "/usr/bin/curl")
    cli.ok("sandbox", "provider", "detach", api.name, api.name)
    assert "credential_unavailable" in ask()
    cli.ok("sandbox", "provider", "attach", api.name, api.name)
    assert ask() == "fine"

    sent = [request.headers["Authorization"] for request in api.server.requests]
    assert sent == ["Bearer made-up-one", "Bearer made-up-two", "Bearer made-up-two"]
    assert f"provider {api.name} detached from" in cli.ok("logs", api.name)


def test_receipts(api, cli, gateway):
    api.store()
    gateway.create(api.name)
    pair = (api.name, api.name)
    assert api.status() == ("revoked", None)
    (first,) = cli.json("sandbox", "provider", "attach", *pair, "--wait")["targets"]
    assert "already attached" in cli.ok("sandbox", "provider", "attach", *pair, "--wait")
    assert api.status("--receipt", first["receipt_id"]) == ("ready", None)

    update = ("provider", "update", api.name, "--wait", "--credential")
    (second,) = cli.json(*update, "API_TOKEN=made-up-two")["targets"]
    gateway.restart()
    assert api.status("--receipt", first["receipt_id"]) == ("superseded", "desired_state_changed")
    assert api.status("--receipt", second["receipt_id"], "--wait") == ("ready", None)
    assert "not found" in cli.error("sandbox", "provider", "status", *pair, "--receipt", "other")
    assert "not found" in cli.error("sandbox", "provider", "detach", api.name, "misspelt")

    cli.ok("sandbox", "stop", api.name)
    assert cli.json(*update, "API_TOKEN=made-up-three")["targets"][0]["state"] == "persisted"
    cli.ok("sandbox", "start", api.name)
    assert api.sent() == "made-up-three"


def test_a_key_stops_working_when_it_expires(api, cli):
    api.start()
    expire = ("provider", "update", api.name, "--credential-expires-at")
    cli.ok(*expire, "API_TOKEN=2200-01-01t01:00:00+01:00")
    shown = cli.json("provider", "get", api.name)["credential_expires_at_ms"]
    assert (shown, api.sent()) == ({"API_TOKEN": 7258118400000}, "made-up-one")

    cli.ok(*expire, f"API_TOKEN={int(time.time() * 1000) + 300}")
    eventually(lambda: api.sent() is None)
    assert api.status() == ("withheld", "credential_expired")
    cli.ok(*expire, "API_TOKEN=0")
    assert api.sent() == "made-up-one"
    assert "withheld" in cli.error(*expire, "API_TOKEN=2001-01-01T00:00:00Z", "--wait")
    cli.ok("provider", "update", api.name, "--credential", "API_TOKEN=made-up-two")
    assert api.sent() == "made-up-two"

    for bad in (
        "API_TOKEN=tomorrow",
        "API_TOKEN=2200-01-01",
        "API_TOKEN=1900000000",
        "API_ALIAS=0",
    ):
        assert "expir" in cli.error(*expire, bad)


def test_a_key_is_never_sent_to_the_hosts_of_a_provider_that_lacks_it(api, cli, serve):
    other = serve("other.example.org")
    profile = api.profile | {"id": "keyless", "credentials": [api.credential | {"required": False}]}
    profile["endpoints"] = [profile["endpoints"][0] | {"host": other.name}]
    cli.ok("profile", "import", "-f", api.file(profile))
    cli.ok("provider", "create", "--name", "keyless", "--type", "keyless")
    api.start()
    cli.ok("sandbox", "provider", "attach", api.name, "keyless")
    assert (api.sent(), api.sent(other)) == ("made-up-one", None)

    update = ("provider", "update", "keyless", "--credential")
    assert "also supplies API_TOKEN" in cli.error(*update, "API_TOKEN=made-up-two")
    assert cli.json("provider", "get", "keyless")["credential_keys"] == []
    cli.ok(*update, "API_TOKEN=made-up-one")
    assert api.sent(other) == "made-up-one"


def test_a_key_for_another_base_url_goes_only_where_the_policy_binds_it(api, cli, gateway, serve):
    other = serve("compatible.example.org")
    api.start("--credential=API_TOKEN=made-up-one", f"--config=API_BASE_URL={api.server.url}/v1")
    assert api.sent() == "made-up-one"
    cli.ok("provider", "update", api.name, "--config", f"API_BASE_URL={other.url}")
    assert (api.sent(), api.sent(other)) == (None, None)
    assert api.status() == ("withheld", "credentials_withheld")
    assert gateway.run_in(api.name, "printenv", "API_BASE_URL").stdout == f"{other.url}\n"

    endpoint = api.profile["endpoints"][0] | {"host": other.name}
    endpoint["credential_binding"] = {"provider": api.name}
    rule = {"endpoints": [endpoint], "binaries": [{"path": "/usr/bin/curl"}]}
    policy = cli.json("policy", "get", api.name, "--base")["policy"]
    path = gateway.policy(policy | {"network_policies": {"other": rule}})
    cli.ok("policy", "set", api.name, "--policy", path, "--wait")
    assert (api.sent(), api.sent(other)) == (None, "made-up-one")
    assert "credential_binding" in cli.error("sandbox", "provider", "detach", api.name, api.name)


def test_a_reply_sent_back_as_an_update_changes_nothing(api, gateway):
    url = "https://ama:made-up-password@index.example.org/simple"
    api.profile["nacre"] = {"config": {"url": {}}, "environment": {"INDEX": "{{config.url}}"}}
    api.start("--credential=API_TOKEN=made-up-one", f"--config=url={url}")
    shown = gateway.call("GetProvider", name=api.name).provider
    assert "made-up" not in repr(shown)
    files = list(gateway.folder_of_state.glob("gateway.db*"))
    assert b"made-up" not in b"".join(path.read_bytes() for path in files)

    gateway.call("UpdateProvider", provider=shown)
    assert api.sent() == "made-up-one"
    assert gateway.run_in(api.name, "printenv", "INDEX").stdout == f"{url}\n"
    with pytest.raises(NacreError) as stale:
        gateway.call("UpdateProvider", provider=shown)
    assert stale.value.code == "ABORTED"
    with pytest.raises(NacreError, match="cannot be changed"):
        moved = pb.Provider(metadata=pb.ObjectMeta(name=api.name), type="nvidia")
        gateway.call("UpdateProvider", provider=moved)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--type nvidai --from-existing", 1, "did you mean 'nvidia'?"),
        ("--type ../profiles/nvidia --from-existing", 1, "not found"),
        ("--type nvidia", 1, "needs a value for NVIDIA_API_KEY"),
        ("--type nvidia --runtime-credentials", 1, "needs a value for NVIDIA_API_KEY"),
        ("--type nvidia --credential NVIDIA_API_KEY=", 1, "needs a value for NVIDIA_API_KEY"),
        ("--type nvidia --from-existing", 1, "NVIDIA_API_KEY is not set"),
        ("--type nvidia --credential made-up-pasted", 1, "is not set"),
        ("--type nvidia --credential made-up-pasted==", 1, "its keys are NVIDIA_API_KEY"),
        ("--type nvidia --credential NVIDIA_API_KEY=made-up\r", 1, "line break"),
        (f"--type nvidia --credential NVIDIA_API_KEY={'made-up' * 10000}", 1, "over 64 KiB"),
        ("--type github --credential GH_TOKEN=made-up --credential GITHUB_TOKEN=b", 1, "only one"),
        ("--type aws --credential AWS_ACCESS_KEY_ID=made-up", 1, "AWS_SECRET_ACCESS_KEY"),
        ("--type pypi --config url=made-up\n", 1, "control character"),
        ("--type pypi --global-profile", 1, "--global"),
        ("--type nvidia --from-existing --credential NVIDIA_API_KEY", 2, "not allowed with"),
        ("--type nvidia --from-oidc-token", 2, "not supported"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_provider_that_is_refused(cli, flags, status, words):
    said = cli.error("provider", "create", "--name", "bad", *flags.split(" "), status=status)
    assert words in said
    assert "made-up" not in said
    assert "not found" in cli.error("provider", "get", "bad")


def test_the_warning_for_a_variable_that_looks_like_a_secret(cli):
    def create(name, *flags):
        result = cli("sandbox", "create", "--name", name, *flags)
        assert result.returncode == 0
        return result.stderr

    given = ("OPENAI_API_KEY", "GH_TOKEN", "db_password", "TOKENIZERS_PARALLELISM", "KEYBOARD")
    flags = [f"--env={name}=made-up" for name in given]
    said = create("warned", *flags)
    assert [name for name in given if f"{name} looks like a secret" in said] == list(given[:3])
    assert "--type openai --credential OPENAI_API_KEY" in said
    assert "--type github --credential GH_TOKEN" in said
    assert "made-up" not in said
    assert "secret" not in create("unwarned", *flags, "--no-credential-warnings")


def test_a_registrys_password_in_the_config_stays_outside(gateway, cli, serve):
    server = serve("index.example.org")
    url = "url=https://ama:made-up-password@index.example.org/simple"
    made = cli(
        "provider", "create", "--name", "index", "--type", "pypi", "--config", url, "--config=ulr=a"
    )
    assert "makes no use of ulr: its settings are url, file_hosts" in made.stderr
    gateway.create("index", providers=["index"])
    inside = gateway.run_in("index", "sh", "-c", 'env; curl -sS "$PIP_INDEX_URL/pearl/"').stdout
    assert server.requests[0].headers["Authorization"] == "Basic YW1hOm1hZGUtdXAtcGFzc3dvcmQ="
    assert "made-up" not in inside
    assert "YW1hOm1hZGUtdXAtcGFzc3dvcmQ" not in inside


def test_a_service_accounts_key_gets_no_placeholder(api, gateway):
    api.profile["credentials"].append({"name": "key", "env_vars": ["GOOGLE_SERVICE_ACCOUNT_KEY"]})
    account = '--credential=GOOGLE_SERVICE_ACCOUNT_KEY={"private_key": "made-up"}'
    api.start("--credential=API_TOKEN=made-up-one", account)
    inside = gateway.run_in(api.name, "env").stdout
    assert ("API_TOKEN=" in inside, "GOOGLE_SERVICE_ACCOUNT_KEY" in inside) == (True, False)


def test_a_secret_is_known_by_its_value_too_and_never_repeated(cli):
    key = "ghp_" + "madeup" * 6
    values = (f"A={key}", "B=postgres://user:word@db/app", "C=postgres://db:5432/app")
    flags = [word for value in values for word in ("--env", value)]
    said = cli("sandbox", "create", "--name", "by-value", "--detach", *flags).stderr
    cli.ok("sandbox", "delete", "by-value")
    assert [f"{name} looks like" in said for name in "ABC"] == [True, True, False]

    stray = cli("provider", "create", "--name", "a", "--type", "github", "--credential", "K", key)
    assert stray.returncode == 2 and "unrecognized" in stray.stderr
    assert key not in said + stray.stderr
