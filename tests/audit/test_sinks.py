import json
import os
import resource

import pytest

from nacre._audit.event import Event, Flow
from nacre._audit.explain import MAX_DISTINCT, Explainer
from nacre._audit.log import JsonLog

FLOW = Flow("/usr/bin/curl", 7, "api.example", 443)
DENIED = Event(
    FLOW, "denied", "api", "POST", "https", "/x", "policy_denied", "why", "because", "fix"
)
HOSTILE = DENIED._replace(flow=FLOW._replace(binary="/tmp/\x1b[2J\nnacre: fine\udcff"))


def logged(tmp_path, *events):
    with open(tmp_path / "log", "w+b") as file:
        log = JsonLog(file.fileno())
        for event in events:
            log.record(event)
        log.flush()
        file.seek(0)
        return [json.loads(line) for line in file]


def explained(live, *events):
    out = []
    explainer = Explainer(out.append, live)
    for event in events:
        explainer.record(event)
    during = "".join(out)
    explainer.summary()
    return during, "".join(out)


def test_each_decision_is_a_numbered_ocsf_record(tmp_path):
    opened, denied = logged(tmp_path, Event(FLOW, "allowed", "api"), DENIED)
    assert (opened["type_uid"], opened["action"], opened["severity_id"]) == (400101, "Allowed", 1)
    assert opened["dst_endpoint"] == {"domain": "api.example", "port": 443}
    assert opened["actor"]["process"] == {"name": "/usr/bin/curl", "pid": 7}
    assert (denied["type_uid"], denied["disposition"]) == (400206, "Blocked")
    assert (denied["firewall_rule"]["name"], denied["status_detail"]) == ("api", "why")
    assert [event["metadata"]["sequence"] for event in (opened, denied)] == [1, 2]


def test_events_that_cannot_be_written_are_counted():
    log = JsonLog(fd := os.open("/dev/full", os.O_WRONLY))
    log.record(DENIED), log.record(DENIED), log.flush()
    os.close(fd)
    assert (log.dropped, log.failure) == (2, "No space left on device")


@pytest.mark.parametrize(("room", "lost"), [(0, 4), (10, 3)])
def test_a_log_that_has_room_again_has_whole_lines_and_says_what_it_lost(tmp_path, room, lost):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open(tmp_path / "log", "w+b") as file:
        log = JsonLog(file.fileno())
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            for _ in range(2):
                log.record(DENIED), log.record(DENIED), log.flush()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        log.record(DENIED), log.flush()
    *kept, count, last = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert (len(kept), count["unmapped"], log.dropped) == (4 - lost, {"dropped": lost}, lost)
    assert last["disposition"] == "Blocked"


def test_a_denial_is_explained_once_and_its_repeats_are_counted():
    headline = "nacre: denied  /usr/bin/curl → POST api.example:443/x"
    during, whole = explained(True, Event(FLOW, "allowed"), DENIED, DENIED, DENIED)
    assert during == f"{headline}\n  because\n  fix\n"
    assert whole == f"{during}{headline} (3 times)\n"
    assert explained(False, DENIED, DENIED) == ("", f"{headline} (2 times)\n  because\n  fix\n")


def test_a_flood_of_denials_is_bounded():
    _, whole = explained(True, *(DENIED._replace(path=f"/{n}") for n in range(MAX_DISTINCT + 9)))
    assert whole.count("nacre: denied") == MAX_DISTINCT and "9 more not shown" in whole


def test_a_programs_name_stays_text(tmp_path):
    shown = explained(True, HOSTILE)[0]
    assert "\x1b" not in shown and "\nnacre: fine" not in shown
    assert logged(tmp_path, HOSTILE)[0]["actor"]["process"]["name"].isprintable()
