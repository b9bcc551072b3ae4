import json

from nacre._audit.event import Event, Flow
from nacre._supervisor import outbox

EVENT = Event(Flow("/bin/x", 2, "api.example", 443), "allowed")


def test_a_full_outbox_counts_what_it_drops(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING_BYTES", 1)
    events = outbox.Outbox("epoch", lambda: None)
    for _ in range(4):
        events.record(EVENT)
    events.stored(len(kept := events.oldest()))
    first, losses = map(json.loads, kept + events.oldest())
    assert first["action"] == "Allowed" and losses["unmapped"] == {"dropped": 3}
    assert losses["metadata"]["sequence"] == 2


def test_a_backlog_can_be_drained_in_one_go():
    """As a supervisor does that ends far from the gateway's disk."""
    events, sizes = outbox.Outbox("epoch", lambda: None), []
    for _ in range(700):
        events.record(EVENT)
    while batch := events.oldest():
        sizes.append(len(batch))
        events.stored(len(batch))
    assert sizes == [500, 200]


def test_catching_up_does_not_wait_for_later_events():
    events = outbox.Outbox("epoch", lambda: None)
    events.record(EVENT), events.record(EVENT)
    caught_up = events.caught_up()
    events.record(EVENT)
    events.stored(1)
    assert not caught_up()
    events.stored(1)
    assert caught_up() and events.oldest()
