import json

import pytest

from nacre._audit.event import Event, Flow
from nacre._audit.gateway import gateway_record, placed
from nacre._audit.line import line
from nacre._audit.ocsf import Records
from nacre._audit.text import one_line
from tests.ocsf_schema import faults

FLOW = Flow("/usr/bin/curl", 7, "api.example", 443)
DENIED = Event(FLOW, "denied", "api", "POST", "https", "/x", "policy_denied", "why")


def exported(record):
    return json.loads(json.dumps(record))


def recorded(event):
    return json.loads(Records("epoch").next(event, 1))


@pytest.mark.parametrize("outcome", ["allowed", "audited", "denied", "failed", "finding"])
@pytest.mark.parametrize("method", ["", "GET", "PATCH", "PROPFIND", "WEBSOCKET_TEXT", "get"])
def test_every_decision_is_valid(outcome, method):
    record = recorded(DENIED._replace(outcome=outcome, method=method, detail="tool"))
    assert faults(record) == []
    assert faults(exported(placed(record, "id", "demo"))) == []


@pytest.mark.parametrize("host", ["10.0.0.1", "2001:db8::1", "1.2.3", "999", "_a.b_", "a:b", ""])
def test_any_host_and_program_give_a_valid_record(host):
    record = recorded(DENIED._replace(flow=Flow("/tmp/\x1b\n\udcff", 0, host, 80)))
    assert faults(record) == []
    assert ("ip" in record["dst_endpoint"]) == (host in ("10.0.0.1", "2001:db8::1"))
    assert line(record).isprintable()


@pytest.mark.parametrize("kind", ["lifecycle", "config", "auth"])
@pytest.mark.parametrize("failed", [False, True])
def test_the_gateways_own_events_are_valid(kind, failed):
    record = gateway_record(kind, "one\ntwo", failed, "")
    assert faults(exported(record)) == faults(exported(placed(record, "id", "demo"))) == []
    assert line(record).endswith(f"[{'MED' if failed else 'INFO'}] one\\ntwo")


def test_a_count_of_drops_is_a_valid_record_in_the_sequence():
    records = Records("epoch")
    records.next(DENIED, 1)
    record = json.loads(records.dropped(41, 2))
    assert faults(record) == faults(exported(placed(record, "id", "demo"))) == []
    assert (record["unmapped"], record["metadata"]["sequence"]) == ({"dropped": 41}, 2)


@pytest.mark.parametrize("text", ["\0", "\\u0000", '"}', "%d%b", "\\"])
def test_no_text_is_taken_for_a_part_of_the_encoding(text):
    flow = FLOW._replace(binary=f"/{text}")
    for path in (f"/a{text}", "/b"):
        record = recorded(DENIED._replace(flow=flow, rule=text, reason=text, path=path))
        assert record["http_request"]["url"]["path"] == path
        assert record["message"] == f"DENIED POST https://api.example:443{path}"
        assert record["status_detail"] == record["firewall_rule"]["name"] == one_line(text)


def test_the_schema_refuses_a_wrong_record():
    record = recorded(DENIED)
    assert faults(record | {"severity_id": 42}) and faults(record | {"colour": "red"})


def test_a_method_that_ocsf_does_not_list_is_the_activitys_name():
    record = recorded(DENIED._replace(method="PROPFIND"))
    assert (record["activity_id"], record["activity_name"]) == (99, "PROPFIND")


def test_the_one_line_form():
    assert line(recorded(Event(FLOW, "allowed", "api"))) == (
        "NET:OPEN [INFO] ALLOWED /usr/bin/curl(7) -> api.example:443 [policy:api engine:l4]"
    )
    assert line(recorded(DENIED)) == (
        "HTTP:POST [MED] DENIED POST https://api.example/x [policy:api engine:l7] [reason:why]"
    )
    assert line(recorded(Event(FLOW, "finding", "keys", "PUT", "https", "/x", reason="seen"))) == (
        'FINDING:CREATE [MED] "seen" PUT https://api.example:443/x [policy:keys engine:l7]'
    )
    other_port = DENIED._replace(flow=FLOW._replace(port=8443))
    assert " https://api.example:8443/x " in line(recorded(other_port))
