"""What an idle sandbox and an event cost on Kubernetes, with the chart on PostgreSQL. As root:

scripts/cluster && .venv/bin/python -m bench.cluster [SANDBOXES]
"""

import contextlib
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.gateway import descendants
from tests.cluster import keep
from tests.cluster.release import KINDS, OURS, Release, until
from tests.engines import box
from tests.lab import HttpServer, Lab, enter
from tests.lab.inside import rest
from tests.lab.postgres import Postgres, sql

IDLE_SECONDS = 30
REQUESTS = 5000
HOST = "chart-bench.example"
OF_A_POD = {
    "MB of working set": ("memory", "workingSetBytes"),
    "MB not backed by files": ("memory", "rssBytes"),
    "idle millicores": ("cpu", "usageNanoCores"),
    "MB of the node's disk": ("ephemeral-storage", "usedBytes"),
}


def main(count: int) -> None:
    enter()
    if not keep.rejoin():
        box.enter()
    cluster = keep.cluster()
    folder = Path(tempfile.mkdtemp(dir=box.folder()))
    with (
        keep.lab(folder) as lab,
        contextlib.closing(Postgres(lab.host(f"data.{HOST}", internal=True))) as postgres,
        cluster.namespace() as space,
        contextlib.closing(Release(lab, folder, space)) as release,
    ):
        url = postgres.fresh()
        space.kubectl("create", "secret", "generic", "database", f"--from-literal=url={url}")
        release.install(image=cluster.nacre_image, database={"secret": "database"})
        release.resolve()
        release.follow("Certificates", {"nacre.example.org": release.host})
        sandboxes(release, url, count)
        events(release, url, lab)


def sandboxes(release: Release, url: str, count: int) -> None:
    rule = {"binaries": [{"path": "/usr/bin/curl"}], "endpoints": [rest(HOST, port=80)]}
    policy = release.policy({"version": 1, "network_policies": {"one": rule}})
    seconds = []

    def add(numbers: range) -> dict[str, float]:
        for number in numbers:
            began = time.monotonic()
            release.create(f"s{number}", "--policy", policy)
            seconds.append(time.monotonic() - began)
        return gateway(release) | {"bytes of records": records(url)}

    one, many = add(range(1)), add(range(1, count + 1))
    print(f"Load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    for name in one:
        each = (many[name] - one[name]) / count
        print(f"Gateway, {name}: {one[name]:.2f} with one sandbox, {each:.3f} for each more")
    print(f"Create to Ready: median {statistics.median(seconds):.1f} s, least {min(seconds):.1f} s")

    made = release.space.get(
        f"{KINDS},endpoints,endpointslices", "-l", OURS, "--show-managed-fields"
    )
    kinds = {kind: n / (count + 1) for kind, n in Counter(one["kind"] for one in made).items()}
    print(f"API objects: {kinds}, {len(json.dumps(made)) / (count + 1) / 1000:.0f} kB as JSON")
    summary = release.space.kubectl("get", "--raw=/api/v1/nodes/localhost/proxy/stats/summary")
    usage = {pod["podRef"]["uid"]: pod for pod in json.loads(summary.stdout)["pods"]}
    for role in ("workload", "supervisor"):
        pods = release.space.get("pods", "-l", f"nacre.dev/role={role}")
        for name, (group, field) in OF_A_POD.items():
            figures = (usage[pod["metadata"]["uid"]][group][field] for pod in pods)
            print(f"The {role}'s pod, {name}: {statistics.median(figures) / 1e6:.1f}")
    shim = status(status(gateway_pid(release), "PPid"), "RssAnon") * 1024 / 1e6
    print(f"containerd's shim for a pod, MB not backed by files: {shim:.1f}")


def events(release: Release, url: str, lab: Lab) -> None:
    def totals() -> list[float]:
        size = sql(url, "SELECT pg_total_relation_size('events')")[0][0]
        return [sql(url, "SELECT count(*) FROM events")[0][0], size, cpu(pid)]

    pid = gateway_pid(release)
    before = totals()
    with HttpServer(lab, HOST, port=80, tls=False) as server:
        release.inside("s0", f"curl -fs --rate 200/s '{server.url}/[1-{REQUESTS}]' >/dev/null")
    until(lambda: totals()[0] >= before[0] + REQUESTS)
    made, size, seconds = (now - then for now, then in zip(totals(), before, strict=True))
    print(
        f"Each of {made} events: {size / made:.0f} bytes, {seconds / made * 1e3:.2f} ms of gateway"
    )


def gateway(release: Release) -> dict[str, float]:
    before = cpu(pid := gateway_pid(release))
    time.sleep(IDLE_SECONDS)
    family = [pid, *descendants(pid)]
    return {
        "MB resident": sum(status(each, "VmRSS") for each in family) * 1024 / 1e6,
        "processes": len(family),
        "threads": sum(status(each, "Threads") for each in family),
        "descriptors": sum(len(os.listdir(f"/proc/{each}/fd")) for each in family),
        "idle millicores": (cpu(pid) - before) / IDLE_SECONDS * 1000,
    }


def gateway_pid(release: Release) -> int:
    tasks = release.space.run("ctr", "-n", "k8s.io", "tasks", "ls").stdout
    return int(re.findall(rf"{release.gateway_container()} +(\d+)", tasks)[0])


def status(pid: int, field: str) -> int:
    return int(re.findall(rf"(?m)^{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def cpu(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def records(url: str) -> int:
    return sql(url, "SELECT sum(pg_column_size(records.*)) FROM records")[0][0]


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
