"""A container's image, limits, devices and end, on each engine."""

import asyncio
import base64
import contextlib
import hashlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from nacre._channel.link import Link, connect_to, listen_at
from nacre._channel.message import ChannelError
from nacre._drivers.container.settings import check, container_field
from nacre._drivers.native.layout import layout_fields
from nacre._gateway.runtime.children import Child, Zygote
from nacre._runner.compose import compose
from nacre._runner.options import Options
from nacre._runner.prepare import prepare
from nacre._supervisor.boundary import confirm
from tests.e2e import test_terminal
from tests.e2e.inside import WAIT, Processes, ready, refusal, sh, write
from tests.engines import box
from tests.engines.containers import PLACES, Owner, until

pytestmark = pytest.mark.timeout(600)

RECIPE = f"""
FROM {box.BUSYBOX}
COPY policy.yaml /etc/openshell/policy.yaml
RUN mkdir /app /data /other; echo built > /app/seed; echo shown > /data/a; echo x > /other/b
RUN mkdir -pm 700 /closed; mkdir /closed/open; echo through > /closed/open/c
ENV GREETING=hello LD_PRELOAD=/data/a LD_DEBUG=help PYTHONHOME=/other
ENTRYPOINT ["false"]
USER agent
WORKDIR /app
"""
POLICY = """
version: 1
filesystem_policy: {include_workdir: true, read_only: [/data, /closed/open]}
"""


def owner(*places):
    return pytest.mark.parametrize("user", places, indirect=True)


@pytest.fixture(params=PLACES)
def user(request, lab):
    with contextlib.closing(Owner(lab, request.param)) as user:
        yield user
    assert user.left() == []


def build(user, name, recipe):
    write(user.folder / "context/policy.yaml", POLICY)
    write(user.folder / "context/Dockerfile", recipe)
    user.engine.cli("build", "--network=none", "-t", name, user.folder / "context")
    return user.flags(name)


def test_an_images_settings_and_policy_are_honoured(user):
    flags = build(user, "localhost/settings:1", RECIPE)
    script = "echo $GREETING $PWD $(id -un) $(cat seed /data/a /closed/open/c); echo more >> seed"
    for _ in range(2):  # what it writes to the image ends with it
        output = sh(user, f"{script}; ! cat /other/b", *flags)
        assert output == "hello /app agent built shown through\n"
    result = user.run(*flags, "--", "id", "-u")
    mapped = result.stdout == "1000\n"
    assert mapped or not user.engine.uid
    assert mapped != ("cannot map them" in result.stderr)


def test_an_archive_is_imported_once_and_the_home_is_kept(user, serve):
    server = serve("docs.example", port=80, tls=False)
    flags = (*user.flags(box.archive("busybox")), "--allow", "docs.example:80")
    first = user.run(*flags, "--", "sh", "-c", f"wget -qO ~/note {server.url}/a; exit 7")
    assert first.returncode == 7 and "importing" in first.stderr
    again = user.run(*flags, "--", "sh", "-c", "cat ~/note")
    assert "/a" in again.stdout and again.stderr == ""
    assert sh(user, "ls ~; mkdir -p ~/a/b; chmod 0 ~/a", *flags, "--fresh") == ""


@owner("docker", "rootless_podman")
def test_a_name_is_pulled_by_the_engine(user):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(user.folder / "registry")}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": address}}
    user.start("docker-registry", "serve", user.policy(settings), stderr=subprocess.DEVNULL)
    if user.driver == "podman":
        entry = f'[[registry]]\nlocation = "{address}"\ninsecure = true\n'
        write(Path("/etc/containers/registries.conf.d/lab.conf"), entry)
        with socket.socket(socket.AF_UNIX) as sock:  # the box's Podman is to read that
            sock.connect(str(user.engine.socket))
            service = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
        os.kill(service, signal.SIGHUP)
    name = f"{address}/team/tool:1"
    build(user, name, f"FROM {box.BUSYBOX}\nENV ORIGIN=registry\n")
    until(lambda: not user.engine.cli("push", name, check=False).returncode)
    user.engine.cli("rmi", name)
    first, again = (user.run(*user.flags(name), "--", "sh", "-c", "echo $ORIGIN") for _ in "12")
    assert first.stdout == again.stdout == "registry\n", first.stderr
    assert "pulling" in first.stderr and again.stderr == ""
    assert f"image {address}/absent" in refusal(user, *user.flags(f"{address}/absent"))


@owner("docker", "rootless_podman")
def test_a_work_folder_may_be_in_the_home_and_hold_a_socket(user):
    home = Path("/var/lib", user.folder.name)  # the box's own; no image's home is in /tmp
    work = write(home / "src/my work, 1/file", "mine ").parent
    write(home / ".netrc", "private")
    lines = (f"RUN mkdir -p {home}", f"ENV HOME={home}", f"VOLUME {home}/src")
    image = build(
        user, "localhost/home:1", "\n".join([f"FROM {box.BUSYBOX}", *lines, "USER agent"])
    )
    flags = (*image, "--ro", write(home / ".config/tool/settings", "set"))
    os.chown(work, user.uid, user.uid)
    script = "cat file ~/.config/tool/settings; touch ~/src/new; test ! -e ~/.netrc -a ! -S door"
    with socket.create_server(str(work / "door"), family=socket.AF_UNIX):
        for more in ((), ("--fresh",)):
            assert sh(user, script, *flags, *more, cwd=work) == "mine set"


@owner("docker", "rootless_podman")
def test_a_providers_files_are_in_the_home(user):
    write(user.home / ".claude/CLAUDE.md", "be brief")
    user.env["ANTHROPIC_API_KEY"] = "made-up-key-0123456789abcdef"
    flags = (*user.flags(box.BUSYBOX), "--provider", "claude-code")
    script = "cat ~/.claude/CLAUDE.md; touch ~/.claude/own; ! touch ~/.claude/CLAUDE.md"
    assert sh(user, script, *flags) == sh(user, script, *flags, "--fresh") == "be brief"


@owner("docker")
def test_an_images_links_cannot_move_a_mount(user):
    def image(command):
        return build(user, "localhost/links:1", f"FROM {box.BUSYBOX}\nRUN {command}\n")

    assert sh(user, "id -un", *image("rm /etc/passwd /etc/group")) == "sandbox\n"
    for command in ("ln -s /a /.nacre", "rm /etc/group; ln -s /.nacre/.driver/token /etc/group"):
        assert "is in the way" in refusal(user, *image(command))
    assert "is in the way" in refusal(user, *image("rmdir /tmp; ln -s /.nacre/.driver /tmp"))


@owner("docker", "rootless_podman")
def test_a_terminal_has_job_control(user):
    screen = test_terminal.Screen(user)
    process = screen.start(*user.argv(*user.flags(box.BUSYBOX), "--", "sh"))
    screen.until(r"\$ ")
    screen.type("stty size; sh -c 'echo do''ne; exec sleep 999'\r")
    assert "31 97" in screen.until("done")
    screen.type("\x03")
    screen.until(r"\$ ")
    screen.type("exit 3\r")
    assert process.wait(60) == 3


def test_a_limit_holds_or_is_reported(user):
    flags = (*user.flags(box.BUSYBOX), "--memory", "64Mi", "--pids", "20", "--cpu", "0.5")
    script = "for n in 8 99; do dd if=/dev/zero of=/dev/null bs=${n}M count=1; echo $?; done"
    result = user.run(*flags, "--", "sh", "-c", script)
    ignored = [name for name in ("cpu", "memory", "pids") if f"ignores --{name}" in result.stderr]
    assert result.stdout.split() == ["0", "0" if "memory" in ignored else "137"], result.stderr
    assert user.engine.uid or not ignored
    forks = user.run(*flags, "--", "sh", "-c", "for n in $(seq 30); do sleep 99 & done")
    assert ("can't fork" in forks.stderr) != ("pids" in ignored)


@pytest.mark.parametrize("victims", ["nacre", "launcher", "keeper", "launcher keeper"])
@owner("docker", "rootless_podman")
def test_no_container_is_left_whoever_is_killed(user, victims):
    process = ready(user.popen(*user.flags(box.BUSYBOX), "--", *WAIT))
    assert len(user.containers()) == 1
    with Processes(process) as started:
        ids = dict(zip(("nacre", "launcher", "keeper"), (process.pid, *started.ids), strict=True))
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for victim in victims.split():
                os.kill(ids[victim], number)
        assert started.running(wait=60) == []
    until(lambda: not user.containers())
    if " " in victims:  # the next run removes its folder
        sh(user, "true", *user.flags(box.BUSYBOX))


@owner("podman", "rootless_podman")
def test_a_gpu_comes_by_cdi(user):
    """The device is /dev/zero under another name."""
    flags = (*user.flags(box.BUSYBOX), "--gpu")
    assert "nvidia.com/gpu" in refusal(user, *flags)
    library = write(user.folder / "libcuda.so.1", "library ")
    shown = {"/bin/libcuda": str(library), "/dev/nvidia0": "/dev/zero"}
    edits = {
        "mounts": [
            {"hostPath": host, "containerPath": path, "options": ["ro", "bind"]}
            for path, host in shown.items()
        ]
    }
    devices = [{"name": "all", "containerEdits": edits}]
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}
    path = write(Path("/etc/cdi/nvidia.json"), json.dumps(spec))
    script = "cat /bin/libcuda; head -c 3 /dev/nvidia0 | wc -c; echo own > file"
    try:
        assert sh(user, script, *flags, "--pids", "99") == "library 3\n"
        assert (user.work / "file").stat().st_uid == user.uid
        assert sh(user, "ls /dev | grep -c nvidia || true", *flags[:-1]) == "0\n"
    finally:
        path.unlink()


@owner("docker")
def test_what_cannot_be_had_is_refused(user):
    flags = user.flags(box.BUSYBOX)
    assert "not supported" in refusal(user, *flags, "--review")
    assert "needs Docker 25" in refusal(user, *flags, "--gpu")
    assert "not supported" in refusal(user, *flags, env={"DOCKER_HOST": "tcp://far.example:2375"})
    absent = refusal(user, *flags, env={"DOCKER_HOST": f"unix://{user.work}/s"})
    assert f"found no docker socket at {user.work}/s" in absent
    assert "not an image's name" in refusal(user, *user.flags("a/../../info?"))
    policy = user.policy(
        {"version": 1, "filesystem_policy": {"include_workdir": True, "deny": [".env"]}}
    )
    (user.work / ".env").symlink_to(write(user.work / "real"))
    assert "guarding a link" in refusal(user, *flags, "--policy", policy)


@owner("docker")
def test_a_mount_that_would_stay_writable_in_a_read_only_grant_is_refused(user):
    (below := user.folder / "reference/disk").mkdir(parents=True)
    flags = (*user.flags(box.BUSYBOX), "--ro", below.parent)
    sh(user, "true", *flags)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", below], check=True)
    try:
        assert "cannot make" in refusal(user, *flags)
    finally:
        subprocess.run(["umount", below], check=True)


@owner("docker", "podman")
def test_a_resident_container_takes_peers_and_keeps_its_workspace(user):
    build(user, "localhost/settings:1", RECIPE)
    options = Options(["sh"], image="localhost/settings:1", driver=user.driver, fresh=True)
    with contextlib.chdir(user.work):
        prepared = prepare(options, compose(options, user.env), user.env, [])
    (layer := user.folder / "layer").mkdir()
    spec = prepared.spec._replace(layers={"/": str(layer)})
    attach, tokens = str(user.folder / "attach"), {"supervisor": "one", "control": "two"}
    request = {"cwd": prepared.cwd, "env": prepared.env, "ignored_signals": [], "size": []}
    request |= {"awaited": False, "timeout": 0.0}

    async def hello(role, token):
        link = Link(connect_to(attach))
        link.send("hello", role=role, token=token)
        return link, await link.next()

    async def once():
        zygote = Zygote("nacre._drivers.container.launcher", libraries=False)
        launcher, link = await zygote.fork()
        with listen_at(attach) as listener:
            link.send(
                "layout",
                [listener.fileno()],
                cgroups=0,
                tokens={role: hashlib.sha256(t.encode()).hexdigest() for role, t in tokens.items()},
                grace=600.0,
                container=container_field(user.driver, spec, user.env),
                **layout_fields(spec),
            )
        answer = await link.next()
        assert answer.kind == "built", answer.fields
        first = Child.behind(answer.take_fd())
        await zygote.close()
        with pytest.raises(ChannelError):
            await hello("control", "one")
        supervisor, boundary = await hello("supervisor", "one")
        confirm(boundary, prepared.policy, [])
        supervisor.send("confirmed")
        control, _ = await hello("control", "two")
        await control.open_stream("main", argv=["sleep", "999"], **request).next()
        argv = ["sh", "-c", "echo more >> seed; wc -l < seed"]
        viewer = control.open_stream("exec", argv=argv, **request)
        _, output, _ = [await viewer.next() for _ in range(3)]
        await first.end_within(0)
        await launcher.ended.wait()
        assert user.left() == []
        return int(base64.b64decode(output.fields["data"]))

    assert [asyncio.run(once()) for _ in range(2)] == [2, 3]


def test_the_check_finds_an_engine_as_users_name_it(docker, podman, rootless_podman, tmp_path):
    def found(driver, **environ):
        return "\n".join(map(" ".join, check(driver, {"HOME": str(tmp_path), **environ})))

    assert found("docker", **docker.env).startswith("ok Docker 2")
    assert found("docker", **podman.env).startswith("ok Podman")
    assert found("podman", CONTAINER_HOST=podman.env["DOCKER_HOST"], **docker.env).startswith(
        "ok P"
    )
    assert "is Docker's socket" in found("podman", **docker.env)
    assert "another user's" in found("podman", **rootless_podman.env)
    assert found("docker").startswith("FAIL --driver docker: found no docker socket")
    address = f"host={docker.env['DOCKER_HOST']}"
    settings = ("--config", tmp_path / ".docker", "context")
    docker.cli(*settings, "create", "work", "--docker", address)
    docker.cli(*settings, "use", "work")
    assert found("docker").startswith("ok Docker 2")
