"""Inspected traffic, against nginx and mitmproxy doing the same jobs."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.rig import MIB, Rig, Side
from bench.rows import AUTHORIZATION, CURL, Effort, Row, compare, milliseconds


def requests(rig: Rig, effort: Effort) -> Iterator[Row]:
    def rate(side: Side) -> float:
        report = side.run(
            f"wrk -t1 -c16 -d{effort.load_seconds} {AUTHORIZATION} {side.url}/v1/small"
        )
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(f"some requests failed:\n{report}")
        return float(re.search(r"Requests/sec: *(\S+)", report)[1])

    ours, theirs = compare(rig, effort.long_rounds, rate)
    yield Row("Keep-alive requests, 16 connections", "/s", ours, theirs, "nginx", at_least=0.4)


def h2load(effort: Effort, options: str, path: str, side: Side) -> float:
    report = side.run(f"h2load -D{effort.load_seconds} {options} {AUTHORIZATION} {side.url}{path}")
    protocol = "http/1.1" if "--h1" in options else "h2"
    if (
        " 0 3xx, 0 4xx, 0 5xx" not in report
        or " 0 failed" not in report
        or f"protocol: {protocol}" not in report
    ):
        raise RuntimeError(f"some requests failed:\n{report}")
    return float(re.search(r"finished in \S+, (\S+) req/s", report)[1])


def http2(rig: Rig, effort: Effort) -> Iterator[Row]:
    rate = partial(h2load, effort, "-c4 -m4", "/v1/small")
    ours, theirs = compare(rig, effort.long_rounds, rate, "mitmproxy")
    yield Row("HTTP/2 requests, 4 × 4 streams", "/s", ours, theirs, "mitmproxy", at_least=3)
    command = f"{CURL} --http2 {{}}/{rig.publish(effort.download_mib)}"

    def speed(side: Side) -> float:
        return effort.download_mib * 1000 / milliseconds(side, command.format(side.url))

    ours, theirs = compare(rig, effort.long_rounds, speed)
    yield Row(f"HTTP/2 download of {effort.download_mib} MiB", "MiB/s", ours, theirs, "nginx")


def mcp(rig: Rig, effort: Effort) -> Iterator[Row]:
    params = {"name": "search", "arguments": {"query": "how a sandbox starts", "limit": 10}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    (rig.user.work / "call.json").write_text(json.dumps(call))
    headers = "-H 'Content-Type: application/json' -H 'MCP-Protocol-Version: 2025-11-25'"
    rate = partial(h2load, effort, f"--h1 -c16 -d call.json {headers}", "/mcp")
    ours, theirs = compare(rig, effort.long_rounds, rate, "mitmproxy")
    yield Row("MCP tool calls, 16 connections", "/s", ours, theirs, "mitmproxy", at_least=3)


def bulk(rig: Rig, effort: Effort) -> Iterator[Row]:
    small, large = rig.publish(1), rig.publish(effort.download_mib)

    def speed(side: Side) -> float:
        return effort.download_mib * 1000 / milliseconds(side, f"{CURL} {side.url}/{large}")

    def peak_memory(path: str) -> float:
        side = rig.sandbox()
        with side.shell:
            side.run(f"{CURL} {side.url}/{path}")
            status = Path(f"/proc/{side.shell.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / MIB

    size = f"{effort.download_mib} MiB"
    ours, theirs = compare(rig, effort.long_rounds, speed)
    yield Row(f"Download of {size}", "MiB/s", ours, theirs, "nginx", at_least=0.7)
    peaks = peak_memory(large), peak_memory(small)
    yield Row(f"Supervisor's peak memory for {size}", "MiB", *peaks, "for 1 MiB", at_most=1.25)


def connect(rig: Rig, effort: Effort) -> Iterator[Row]:
    def whole_command(side: Side) -> float:
        return milliseconds(side, f"{CURL} {side.url}/v1/small")

    def transfer(side: Side) -> float:
        return float(side.run(f"{CURL} -w '%{{time_total}}' {side.url}/v1/small")) * 1000

    ours, theirs = compare(rig, effort.short_rounds, whole_command)
    yield Row("New TLS connection: one curl command", "ms", ours, theirs, "nginx", at_most=1.5)
    ours, theirs = compare(rig, effort.short_rounds, transfer)
    yield Row("The same without curl's start and exit", "ms", ours, theirs, "nginx")


MEASUREMENTS = (requests, http2, mcp, bulk, connect)
