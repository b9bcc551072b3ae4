"""What the chart makes of values, without installing it."""

import json
import subprocess
import sys
import tomllib

import msgspec
import pytest
import yaml

from nacre import __version__
from nacre._gateway.config import Config
from tests.cluster.images import TOP
from tests.cluster.release import CHART

HOSTILE = "a\"b'c\\d\n[host]\r\t\x7f\x01 {{ .Release }} $(HOME) é 😀 <&> # = ,"
OIDC = {"issuer": "https://id.example.org"}


def render(cluster, values, check=True):
    done = cluster.helm("template", "nacre", CHART, "-f", "-", input=yaml.dump(values), check=check)
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(one["kind"], one["metadata"]["name"]): one for one in objects} if check else done


def settings_of(objects):
    fields = tomllib.loads(objects["ConfigMap", "nacre"]["data"]["gateway.toml"])
    msgspec.convert(fields, Config)
    return fields


def test_the_chart_is_sound_and_of_this_version(cluster):
    cluster.helm("lint", "--strict", CHART)
    assert settings_of(render(cluster, {}))["image"] == f"nacre:{__version__}"


def test_the_schema_has_the_gateways_settings_as_they_are_now():
    made = subprocess.check_output([sys.executable, TOP / "scripts/chart-schema"])
    kept = json.loads((CHART / "values.schema.json").read_text())
    assert json.loads(made) == kept, "see scripts/chart-schema"


def test_settings_arrive_as_they_were_written(cluster):
    given = {
        "image": "registry.example.org/agents:1",
        "max_event_bytes": 10 << 30,
        "oidc": OIDC | {"admin_role": HOSTILE},
        "console": {"url": "https://nacre.example.org"},
        "host": {"gpus": True, "images": []},
        "quota": {"sandboxes": 0, "cpu": "16", "workspaces": {"big": {"running": 1000000}}},
        "kubernetes": {
            "agent_sandbox": False,
            "node_selector": {"example.org/pool": "yes", HOSTILE: ""},
            "tolerations": [{"key": "gpu", "operator": "Exists", "tolerationSeconds": 0}],
        },
        "interceptors": [{"name": "one", "grpc_endpoint": "https://one.example.org", "order": -1}],
        "middleware": [{"name": "two", "grpc_endpoint": "https://two.example.org"}],
        "otlp": {"endpoint": "https://collector.example.org:4317", "traces": False},
    }
    texts = {"files": {"a.pem": HOSTILE}, "env": {"A": HOSTILE}, "podAnnotations": {"a": HOSTILE}}
    objects = render(cluster, {"settings": given, **texts})
    arrived = settings_of(objects)
    for name, value in given.items():
        assert arrived[name] == (arrived[name] | value if isinstance(value, dict) else value)
    assert objects["ConfigMap", "nacre"]["data"]["a.pem"] == HOSTILE
    pod = objects["Deployment", "nacre"]["spec"]["template"]
    assert pod["metadata"]["annotations"]["a"] == HOSTILE
    assert {"name": "A", "value": HOSTILE.replace("$", "$$")} in pod["spec"]["containers"][0]["env"]


def test_the_api_takes_every_other_value(cluster):
    values = {
        "uid": 1000680000,
        "imagePullSecrets": ["123"],
        "secrets": ["123", "true"],
        "database": {"size": "1Gi", "storageClass": "123"},
        "service": {"type": "LoadBalancer", "port": 443, "annotations": {"a": "1"}},
        "settings": {"oidc": OIDC, "console": {"url": "https://nacre.example.org"}},
        "resources": {"limits": {"cpu": 2, "memory": "1Gi"}},
        "nodeSelector": {"pool": "1"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
        "podLabels": {"a": "1", "app.kubernetes.io/name": "other"},
    }
    objects = json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": [*render(cluster, values).values()]}
    )
    made = cluster.kubectl("create", "--dry-run=server", "-o", "yaml", "-f", "-", input=objects)
    for expected in (
        "priorityClassName: high",
        'pool: "1"',
        "port: 8443",
        "/etc/secrets/true",
        "fsGroup: 1000680000",
    ):
        assert expected in made.stdout


def test_an_admin_of_one_namespace_may_grant_the_role_without_agent_sandbox(cluster):
    with cluster.namespace() as space:
        space.kubectl("create", "rolebinding", "ann", "--clusterrole=admin", "--user=ann")
        for wanted in (True, False):
            role = render(space, {"settings": {"kubernetes": {"agent_sandbox": wanted}}})
            words = "create", "--as=ann", "--dry-run=server", "-f", "-"
            done = space.kubectl(*words, input=json.dumps(role["Role", "nacre"]), check=False)
            assert (done.returncode, "agents.x-k8s.io" in done.stderr) == (wanted, wanted)


@pytest.mark.parametrize(
    "values, named",
    [
        ({"replicas": 2}, "replicas"),
        ({"uid": 0}, "uid"),
        ({"service": {"port": "https"}}, "/service/port"),
        ({"database": {"url": "postgresql://"}}, "url"),
        ({"database": {"size": "lots"}}, "/database/size"),
        ({"sandboxNamespace": "a\nb: c"}, "sandboxNamespace"),
        ({"files": {"gateway.toml": ""}}, "gateway.toml"),
        ({"tls": {"secret": "own", "names": ["a.example"]}}, "tls.names"),
        ({"key": {"previousSecret": "old"}}, "key.secret"),
        ({"settings": {"oidc": {}}}, "issuer"),
        ({"settings": {"oidc": OIDC | {"isuer": "x"}}}, "isuer"),
        ({"settings": {"quota": {"running": "many"}}}, "/settings/quota/running"),
        ({"settings": {"driver": "native"}}, "driver"),
        ({"settings": {"kubernetes": {"namespace": "other"}}}, "namespace"),
    ],
)
def test_a_wrong_value_is_refused_by_name(cluster, values, named):
    done = render(cluster, values, check=False)
    assert done.returncode and named in done.stderr
