import asyncio
import json

import pytest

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


@pytest.mark.parametrize(
    ("stored", "waiting", "gathers"), [(1, 1, False), (50, 1, True), (50, 500, False)]
)
def test_events_gather_under_load_unless_a_whole_batch_waits(stored, waiting, gathers):
    async def main():
        news = asyncio.Event()
        events = outbox.Outbox("epoch", news.set)
        for _ in range(stored + waiting):
            events.record(EVENT)
        events.stored(stored)
        if gathers:
            assert not events.oldest() and not events.empty
            await news.wait()
        assert len(events.oldest()) == waiting

    asyncio.run(main())
