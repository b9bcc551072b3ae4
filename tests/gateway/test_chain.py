"""The chain of events, in a real database."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from nacre._audit.event import Event, Flow
from nacre._audit.ocsf import Records
from nacre._gateway.events.chain import ROWS, Chains
from nacre._gateway.events.intake import Intake
from nacre._gateway.policies.history import History
from nacre._gateway.store import Store
from nacre._gateway.store.database import Database
from tests.lab.postgres import sql

EVENT = Event(Flow("/usr/bin/curl", 7, "api.example", 443), "denied", "api", "GET", "https", "/x")
LIMIT = 1 << 20


class Log:
    def __init__(self, place):
        self.place, self.database = place, Database(place)
        self.chains = Chains(b"k" * 32, LIMIT)
        self.records = Records("first")
        for name in "ab":
            asyncio.run(Store(self.database).put(History(name="h", workspace="", parent=name)))
            self.do(self.chains.begin, name, f"sandbox-{name}")

    def do(self, work, *args):
        return asyncio.run(self.database.write(lambda connection: work(connection, *args)))

    def add(self, count, sandbox="a"):
        batch = [json.loads(self.records.next(EVENT, 1000)) for _ in range(count)]
        self.do(self.chains.append, sandbox, "first", batch)
        return batch

    def verify(self, sandbox="a"):
        return self.do(self.chains.verify, sandbox)

    def sql(self, statement):
        return sql(self.place, statement)

    def rotate(self):
        old, self.chains = self.chains, Chains(os.urandom(32), LIMIT)
        self.do(self.chains.take_over, old)
        return old


@pytest.fixture
def log(place):
    log = Log(place)
    yield log
    log.database.close()


def test_a_batch_that_comes_again_is_stored_once(log):
    batch = log.add(5)
    restarted = Chains(b"k" * 32, LIMIT)
    overlapping = [*batch[3:], json.loads(log.records.next(EVENT, 1000))]
    assert log.do(restarted.append, "a", "first", batch) == ([], 0)
    assert len(log.do(restarted.append, "a", "first", overlapping)[0]) == 1
    log.do(restarted.append, "a", "second", [json.loads(Records("second").next(EVENT, 1000))])
    assert log.do(restarted.append, "a", "first", overlapping) == ([], 0)
    uids = [
        json.loads(body)["metadata"]["uid"]
        for (body,) in log.sql("SELECT body FROM events ORDER BY position")
    ]
    assert uids == [*(f"first-{n}" for n in range(1, 7)), "second-1"]
    assert log.verify()[1] == []


AT = "WHERE sandbox = 'a' AND position"
HEAD = "the record of where the log begins and ends was"


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        (
            f"UPDATE events SET body = replace(body, 'Denied', 'Allowed') {AT} = 4",
            "event 4 was alt",
        ),
        (f"UPDATE events SET body = x'ff' {AT} = 10", "event 10 was altered"),
        (f"UPDATE events SET time = 0 {AT} = 4", "event 4 was altered"),
        (f"UPDATE events SET severity = 1 {AT} = 4", "event 4 was altered"),
        (f"UPDATE events SET source = 'gateway' {AT} = 4", "event 4 was altered"),
        (f"UPDATE events SET link = '' {AT} = 4", "event 4 was altered"),
        (f"DELETE FROM events {AT} = 4", "event 4 is missing"),
        (f"DELETE FROM events {AT} <= 3", "events 1 to 3 are missing"),
        (f"DELETE FROM events {AT} > 7", "events 8 to 10 are missing"),
        (f"DELETE FROM events {AT} > 0", "events 1 to 10 are missing"),
        (
            "INSERT INTO events SELECT 999999, sandbox, 11, time, source, severity, body, link "
            f"FROM events {AT} = 10",
            "added",
        ),
        ("UPDATE event_heads SET body = replace(body, '\"last\":10', '\"last\":9')", f"{HEAD} alt"),
        ("DELETE FROM event_heads WHERE sandbox = 'a'", f"{HEAD} removed"),
    ],
)
@pytest.mark.parametrize("rotated", [False, True])
def test_tampering_is_found_and_later_writes_do_not_cover_it(log, statement, problem, rotated):
    log.add(10), log.add(3, "b")
    assert log.verify()[1] == []
    log.sql(statement)
    assert problem in log.verify()[1][0]
    if rotated:
        log.rotate()
        assert problem in log.verify()[1][0]
    log.add(1)
    assert problem in log.verify()[1][0]
    log.add(1000)
    head, problems = log.verify()
    assert head.trimmed > 20 and problem in problems[0]
    assert log.verify("b")[1] == []


def test_a_log_does_not_verify_as_anothers_or_under_another_key(log):
    log.add(3), log.add(3, "b")
    assert log.do(Chains(b"x" * 32, LIMIT).verify, "a")[1]
    log.sql("DELETE FROM events WHERE sandbox = 'a'")
    log.sql("UPDATE events SET sandbox = 'a'")
    assert log.verify()[1][0] == "event 1 was altered"


def test_trimming_keeps_the_size_spares_a_quiet_sandbox_and_is_no_alarm(log):
    log.add(20, "b")
    for _ in range(20):
        log.add(250)
    head, problems = log.verify()
    assert (head.last, problems) == (5000, []) and 0 < head.trimmed < 4500
    quiet, problems = log.verify("b")
    assert (quiet.trimmed, quiet.last, problems) == (0, 20, [])
    assert log.sql("SELECT sum(length(body) + 200) FROM events") == [(head.size + quiet.size,)]
    assert head.size + quiet.size <= LIMIT
    if isinstance(log.place, Path):
        [(pages,)], [(page_size,)] = log.sql("PRAGMA page_count"), log.sql("PRAGMA page_size")
        assert pages * page_size < LIMIT * 1.25
    log.sql(f"DELETE FROM events {AT} = {head.trimmed + 1}")
    assert log.verify()[1] == [f"event {head.trimmed + 1} is missing"]


def test_the_limit_holds_after_a_deletion_that_was_rolled_back(log):
    def fails(connection):
        log.chains.forget(connection, "a")
        log.chains.append(connection, "b", "first", [json.loads(log.records.next(EVENT, 1000))])
        raise OSError

    log.add(1500)
    with pytest.raises(OSError):
        log.do(fails)
    log.add(500)
    assert log.verify()[0].size <= LIMIT


def test_a_trimmed_log_verifies_under_a_new_key_alone_and_goes_on(log):
    log.add(1500)
    before = log.verify()[0]
    old = log.rotate()
    head, problems = log.verify()
    assert (head.trimmed, head.last, problems) == (before.trimmed, 1500, []) and head.trimmed
    assert len(log.do(old.verify, "a")[1]) > 20
    log.add(1)
    assert log.verify()[1] == log.verify("b")[1] == []


def test_any_text_comes_back_as_it_was_stored(log):
    record = json.loads(log.records.next(EVENT, 2**45)) | {"message": 'é \\x00 \\ " \0 %s'}
    [line], _ = log.do(log.chains.append, "a", "first", [record])
    [row] = log.do(lambda connection: connection.execute(ROWS, {"of": "a"}).all())
    assert (row.body, row.time) == (line.encode(), record["time"])
    assert log.verify()[1] == []


def test_a_forged_size_does_not_make_the_gateway_trim(log):
    log.add(10), log.add(10, "b")
    log.sql("UPDATE event_heads SET size = 1099511627776")
    log.chains = Chains(b"k" * 32, LIMIT)  # which has yet to add up the sizes
    log.add(1)
    assert log.sql("SELECT count(*) FROM events") == [(21,)]


def test_batches_that_wait_share_a_commit_and_a_malformed_one_fails_alone(log):
    store, commits = Store(log.database), []
    store.write = lambda work: commits.append(work) or log.database.write(work)
    intake, batch = Intake(store, log.chains), log.add(2)

    async def together(*batches):
        return await asyncio.gather(*(intake.append(*b) for b in batches), return_exceptions=True)

    results = asyncio.run(together(("a", "second", batch), ("b", "second", batch[:1])))
    assert [len(lines) for lines, _ in results] == [2, 1] and len(commits) == 1
    good, bad = asyncio.run(together(("a", "third", batch), ("b", "third", [*batch, {}])))
    assert len(good[0]) == 2 and isinstance(bad, KeyError)
    assert [(head.last, problems) for head, problems in map(log.verify, "ab")] == [(6, []), (1, [])]


@pytest.mark.parametrize(("count", "pauses"), [(1, 1), (64, 0)])
def test_beyond_a_rate_of_commits_only_a_few_events_wait_for_more(log, count, pauses):
    intake, asked = Intake(Store(log.database), log.chains), []
    intake._pace.take = lambda: asked.append(1) or (0.001 if len(asked) == 1 else 0)
    lines, _ = asyncio.run(intake.append("a", "second", log.add(count)))
    assert (len(lines), len(asked)) == (count, 1 + pauses)


def test_drops_are_counted_once(log):
    batch = [json.loads(log.records.dropped(count, 1000)) for count in (41, 1)]
    assert [log.do(log.chains.append, "a", "first", batch)[1] for _ in range(2)] == [42, 0]
    assert log.verify()[0].dropped == 42


def test_late_events_of_a_deleted_sandbox_leave_nothing(log):
    log.add(3)
    log.sql("DELETE FROM records WHERE parent = 'a'")
    log.do(log.chains.forget, "a")
    log.add(3)
    assert log.sql("SELECT * FROM events") == []
    assert log.sql("SELECT sandbox FROM event_heads") == [("b",)]
