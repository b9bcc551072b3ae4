"""Inspected traffic, against nginx and mitmproxy doing the same jobs."""

import contextlib
import json
import re
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from bench import nginx
from bench.gateway import sandbox, serving
from bench.rig import MIB, POLICY, Rig, Side
from bench.rows import QUICK, Effort, Row, mean_rates, milliseconds, take_turns
from nacre.sdk import Sandbox
from tests.lab.gateway import GatewayUser

AUTHORIZATION = '-H "Authorization: Bearer $BENCH_TOKEN"'
CURL = f"curl -fsS --http1.1 --cacert ca.pem {AUTHORIZATION} -o /dev/null"
RULES = 1000
# Far more paths than any cache of verdicts or of events holds. Each rule gets as many as the next.
VARIED = f"""
local requests, at = {{}}, 0
function init()
  for n = 1, 20000 do
    requests[n] = wrk.format(nil, "/v1/small/" .. n % {RULES} .. "/items/" .. n)
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
"""


def compare(
    rig: Rig,
    rounds: int,
    measure: Callable[[Side], float],
    peer: str = "nginx",
    policy: str = POLICY,
    summary: Callable[..., list[float]] = take_turns,
) -> list[float]:
    """Figures inside a sandbox and outside, each side having fetched once to warm up."""
    sides = rig.sandbox(policy), rig.outside(peer)
    with sides[0].shell, sides[1].shell:
        for side in sides:
            side.run(f"{CURL} {side.url}/v1/small")
        figures = summary(rounds, *(partial(measure, side) for side in sides))
    rig.check_log()
    return figures


def load_rounds(effort: Effort) -> int:
    """Of a second each: many short turns even out a machine's moods better than a few long."""
    return effort.long_rounds + effort.load_seconds - 1


@dataclass
class Hosted:
    """As a `Side`, for a sandbox of a gateway."""

    box: Sandbox
    user: GatewayUser
    url = f"https://{nginx.UPSTREAM}"

    def run(self, command: str) -> str:
        result = self.box.exec(["bash", "-c", command])
        if result.exit_code:
            raise RuntimeError(f"`{command}` failed: {result}")
        return result.stdout


@contextlib.contextmanager
def hosted(rig: Rig, count: int) -> Iterator[list[Hosted]]:
    """Sandboxes of one new gateway."""
    with serving(rig, f"gateway-of-{count}") as (user, client), contextlib.ExitStack() as stack:
        yield [Hosted(stack.enter_context(sandbox(client)), user) for _ in range(count)]


def wrk(side: Side | Hosted, varied: bool = False, seconds: int = 1) -> float:
    command = f"wrk -t1 -c16 -d{seconds} {AUTHORIZATION} {side.url}/v1/small"
    if varied:
        command = f"echo '{VARIED}' > varied.lua; {command} -s varied.lua"
    report = side.run(command)
    if "Non-2xx" in report or "Socket errors" in report or ".lua" in report:
        raise RuntimeError(f"some requests failed:\n{report}")
    return float(re.search(r"Requests/sec: *(\S+)", report)[1])


def with_rules(*allowed: tuple[str, str], hosts: int = 0) -> str:
    """The policy with these methods and paths for the upstream, and a rule for each other host."""
    policy = yaml.safe_load(POLICY)
    rules = policy["network_policies"]
    ours = rules["bench"]["endpoints"][0]
    for number in range(hosts):
        other = ours | {"host": f"host-{number}.example"}
        rules[f"rule-{number}"] = rules["bench"] | {"endpoints": [other]}
    ours["rules"] = [{"allow": {"method": method, "path": path}} for method, path in allowed]
    return json.dumps(policy)


def requests(rig: Rig, effort: Effort) -> Iterator[Row]:
    """wrk with 16 connections, for a 12-byte reply: at one path, and at 20,000 paths in turn,
    which no cache holds. The rows for many rules and for a gateway use the 20,000."""
    on_one = with_rules(*(("GET", f"/v1/small/{n}/items/*") for n in range(RULES)))
    across = with_rules(("GET", "/v1/**"), hosts=RULES - 1)
    with contextlib.ExitStack() as stack:
        sides = [rig.outside(), *map(rig.sandbox, (POLICY, on_one, across))]
        for side in sides:
            stack.enter_context(side.shell)
        contestants = [partial(wrk, side, True) for side in sides]
        contestants += [partial(wrk, side) for side in sides[:2]]
        take_turns(1, *contestants[1:4])
        theirs, ours, *many, their_same, same = mean_rates(effort.rate_rounds, *contestants)
    rig.check_log()
    yield Row("Keep-alive requests, one path", "/s", same, their_same, "nginx", at_least=0.7)
    yield Row("Keep-alive requests, varied paths", "/s", ours, theirs, "nginx", at_least=0.7)
    for where, rate in zip(("on one host", "across hosts"), many, strict=True):
        yield Row(f"With {RULES:,} rules {where}", "/s", rate, ours, "one rule", at_least=0.8)


def stored(rig: Rig, effort: Effort) -> Iterator[Row]:
    """As `requests` with varied paths, for some seconds on end, in a gateway's sandbox. Its events
    go to the store, or are dropped and counted. nginx's turn begins after a second's pause."""

    def after_a_pause() -> float:
        time.sleep(1)
        return wrk(outside, True, effort.load_seconds)

    outside = rig.outside()
    with outside.shell, hosted(rig, 1) as (inside,):
        loaded = partial(wrk, inside, True, effort.load_seconds)
        ours, theirs = mean_rates(max(effort.rate_rounds // 2, 1), loaded, after_a_pause)
        inside.box.stop()
        log = inside.user.call("VerifyEvents", sandbox=inside.box.name)
    yield Row("Keep-alive requests under a gateway", "/s", ours, theirs, "nginx", at_least=0.7)
    kept = log.checked + log.trimmed
    yield Row("Events stored at that rate", "", kept, kept + log.dropped, "with those dropped")


def crowd(rig: Rig, effort: Effort) -> Iterator[Row]:
    """h2load holds 2,000 TLS connections in one of a gateway's sandboxes, each making a request a
    second, and none may fail. Meanwhile curl times its own requests in another."""
    count, each = (200, 3) if effort is QUICK else (2000, 10)

    def ask(side: Hosted) -> float:
        command = f"curl -fsS --http1.1 {AUTHORIZATION} -o /dev/null -w '%{{time_total}}'"
        return float(side.run(f"{command} {side.url}/v1/small")) * 1000

    def upstream_connections() -> int:
        sockets = Path("/proc/net/tcp").read_text()
        return len(re.findall(r"(?m)^ *\d+: \w+:01BB \S+ 01 ", sockets))

    with hosted(rig, 2) as (busy, other), ThreadPoolExecutor() as threads:
        alone = statistics.median(ask(other) for _ in range(effort.short_rounds))
        load = f"h2load --h1 -c{count} -n{count * each} --rps 1 {AUTHORIZATION} {busy.url}/v1/small"
        report = threads.submit(busy.run, f"ulimit -n 4096; {load}")
        beside, most = [], 0
        while not report.done():
            beside.append(ask(other))
            most = max(most, upstream_connections())
        if f" {count * each} 2xx" not in report.result():
            raise RuntimeError(f"some requests failed:\n{report.result()}")
    yield Row(
        "Connections open at once, no error", "", min(most, count), count, "asked", at_least=1
    )
    yield Row("Another sandbox's request meanwhile", "ms", statistics.median(beside), alone, "idle")
    yield Row("The slowest of those", "ms", max(beside), alone, "idle")


def h2load(options: str, path: str, side: Side) -> float:
    report = side.run(f"h2load -D1 {options} {AUTHORIZATION} {side.url}{path}")
    protocol = "http/1.1" if "--h1" in options else "h2"
    if (
        " 0 3xx, 0 4xx, 0 5xx" not in report
        or " 0 failed" not in report
        or f"protocol: {protocol}" not in report
    ):
        raise RuntimeError(f"some requests failed:\n{report}")
    return float(re.search(r"finished in \S+, (\S+) req/s", report)[1])


def http2(rig: Rig, effort: Effort) -> Iterator[Row]:
    """h2load with 4 connections of 4 streams for the small reply, then the download of `bulk`."""
    rate = partial(h2load, "-c4 -m4", "/v1/small")
    ours, theirs = compare(rig, load_rounds(effort), rate, "mitmproxy")
    yield Row("HTTP/2 requests, 4 × 4 streams", "/s", ours, theirs, "mitmproxy", at_least=3)
    command = f"{CURL} --http2 {{}}/{rig.publish(effort.download_mib)}"

    def speed(side: Side) -> float:
        return effort.download_mib * 1000 / milliseconds(side, command.format(side.url))

    ours, theirs = compare(rig, effort.long_rounds, speed)
    yield Row(f"HTTP/2 download of {effort.download_mib} MiB", "MiB/s", ours, theirs, "nginx")


def mcp(rig: Rig, effort: Effort) -> Iterator[Row]:
    """h2load over HTTP/1.1 with 16 connections, posting one `tools/call`."""
    params = {"name": "search", "arguments": {"query": "how a sandbox starts", "limit": 10}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    (rig.user.work / "call.json").write_text(json.dumps(call))
    headers = "-H 'Content-Type: application/json' -H 'MCP-Protocol-Version: 2025-11-25'"
    rate = partial(h2load, f"--h1 -c16 -d call.json {headers}", "/mcp")
    ours, theirs = compare(rig, load_rounds(effort), rate, "mitmproxy")
    yield Row("MCP tool calls, 16 connections", "/s", ours, theirs, "mitmproxy", at_least=3)


def bulk(rig: Rig, effort: Effort) -> Iterator[Row]:
    """curl downloading Base64 text to /dev/null, and uploading it. Memory is the peak resident
    size of the `nacre` process after one of each, against a new one's after 1 MiB each way."""
    policy = with_rules(("GET", "/v1/**"), ("PUT", "/v1/upload"))
    size = effort.download_mib
    for mebibytes in (1, size):
        name = Path(rig.publish(mebibytes)).name
        (rig.user.work / name).hardlink_to(rig.user.folder / "files" / name)

    def download(mebibytes: int, side: Side) -> float:
        return mebibytes * 1000 / milliseconds(side, f"{CURL} {side.url}/v1/files/{mebibytes}")

    def upload(mebibytes: int, side: Side) -> float:
        return mebibytes * 1000 / milliseconds(side, f"{CURL} -T {mebibytes} {side.url}/v1/upload")

    def peak_memory(mebibytes: int) -> float:
        side = rig.sandbox(policy)
        with side.shell:
            download(mebibytes, side), upload(mebibytes, side)
            status = Path(f"/proc/{side.shell.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / MIB

    for way, move in (("Download", download), ("Upload", upload)):
        ours, theirs = compare(
            rig, effort.rate_rounds, partial(move, size), policy=policy, summary=mean_rates
        )
        yield Row(f"{way} of {size} MiB", "MiB/s", ours, theirs, "nginx", at_least=0.9)
    peaks = peak_memory(size), peak_memory(1)
    yield Row(f"Supervisor's peak memory for {size} MiB", "MiB", *peaks, "for 1 MiB", at_most=1.25)
    for mebibytes in (1, size):
        (rig.user.work / str(mebibytes)).unlink()


def connect(rig: Rig, effort: Effort) -> Iterator[Row]:
    """One curl command for the small reply in a running sandbox, and curl's own time for it."""

    def whole_command(side: Side) -> float:
        return milliseconds(side, f"{CURL} {side.url}/v1/small")

    def transfer(side: Side) -> float:
        return float(side.run(f"{CURL} -w '%{{time_total}}' {side.url}/v1/small")) * 1000

    ours, theirs = compare(rig, effort.short_rounds, whole_command)
    yield Row("New TLS connection: one curl command", "ms", ours, theirs, "nginx", at_most=1.3)
    ours, theirs = compare(rig, effort.short_rounds, transfer)
    yield Row("The same without curl's start and exit", "ms", ours, theirs, "nginx", at_most=1.3)


MEASUREMENTS = (requests, stored, http2, mcp, bulk, connect, crowd)
