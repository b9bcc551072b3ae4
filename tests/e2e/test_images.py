"""`nacre run --from`: the native driver, with an image's files in place of the host's."""

import contextlib
import json
import os
import sys
import tarfile

import pytest
import yaml

from tests.images.making import Registry, built, entry, folder, image, layer, link, saved
from tests.lab.inside import SECRET, rest, rule, with_key

FAILS = 'fails() { if "$@"; then exit 1; fi; }; '  # `!` would not end the script
PASSWD = "root:x:0:0::/root:/bin/sh\nada:x:1200:1300::/home/ada:/bin/sh\n"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def one_cache(nacre, cache):
    nacre.env["XDG_CACHE_HOME"] = str(cache)


@pytest.fixture
def busybox(nacre):
    """Gives the flag for BusyBox with a further layer."""

    def make(*entries, **settings):
        path = nacre.folder / f"image-{len(list(nacre.folder.glob('image-*')))}.tar"
        path.write_bytes(saved(built("busybox").read_bytes(), layer(*entries), **settings))
        return f"--from={path}"

    return make


def files(**grants):
    return {"version": 1, "filesystem_policy": {"include_workdir": True, **grants}}


def own_policy(policy):
    return entry("etc/openshell/policy.yaml", yaml.safe_dump(policy))


def shell(nacre, *arguments, **options):
    *flags, script = arguments
    done = nacre.run(*flags, "--", "sh", "-ec", FAILS + script, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_busybox_runs_in_the_work_folder_with_nothing_of_the_hosts(nacre):
    script = "id; pwd; echo $HOME; echo made >file; echo kept >~/file; ls /usr /lib 2>&1 || true"
    flag = f"--from={built('busybox')}"
    assert shell(nacre, flag, script) == [
        "uid=1000(agent) gid=1000(agent)",
        str(nacre.work),
        "/home/sandbox",
        "ls: /usr: No such file or directory",
        "ls: /lib: No such file or directory",
    ]
    assert (nacre.work / "file").stat().st_uid == os.geteuid()
    assert shell(nacre, flag, "cat file ~/file") == ["made", "kept"]


def test_an_image_of_one_program_needs_no_shell_and_no_etc(nacre, serve):
    server = serve("docs.example", port=80, tls=False)
    with tarfile.open(built("busybox")) as archive:
        program = archive.extractfile("./bin/busybox").read()
    (path := nacre.folder / "one.tar").write_bytes(layer(entry("wget", program, mode=0o755)))
    wget = (f"--from={path}", "--", "/wget", "-qO-", server.url)
    assert "Permission denied" in nacre.run(*wget).stderr
    assert json.loads(nacre.run("--allow=docs.example:80", *wget).stdout)["target"] == "/"
    missing = nacre.run(f"--from={path}", "--", "/bin/sh")
    assert missing.returncode == 127
    assert "commands come from the image" in missing.stderr


def test_a_pulled_image_gives_its_env_workdir_and_user(nacre, lab):
    more = layer(
        entry("etc/passwd", PASSWD),
        entry("home/ada/bin/hello", "#!/bin/sh\necho hello\n", mode=0o755),
    )
    settings = {
        "Env": ["PATH=/home/ada/bin:/bin", "A=1", "B=1", "HTTPS_PROXY=http://a", "no_proxy=b"],
        "WorkingDir": "/srv",
        "User": "ada",
    }
    with contextlib.closing(Registry(lab, nacre.folder, "pulled.example")) as registry:
        name = registry.push("app", "1", *image(built("busybox").read_bytes(), more, **settings))
        first = nacre.run("--from", name, "--", "hello")
    assert first.stdout == "hello\n"
    assert first.stderr.startswith(f"nacre: pulling {name}\n")
    script = (
        'id; echo $PWD $HOME $USER $A $B $TERM "$EDITOR"; touch file ~/file; grep ada /etc/passwd'
    )
    assert shell(nacre, "--from", name, "--env=B=2", script, env={"TERM": "t", "EDITOR": "e"}) == [
        "uid=1200(ada) gid=1300(sandbox)",
        "/srv /home/ada ada 1 2 t ",
        "ada:x:1200:1300::/home/ada:/bin/sh",
    ]
    assert shell(nacre, "--from", name, "--env=ALL_PROXY=c", "env | grep -i _proxy=") == [
        "ALL_PROXY=c"
    ]
    assert shell(nacre, "--from", name, "--workdir=.", "pwd") == [str(nacre.work)]
    policy = nacre.policy({"version": 1, "process": {"run_as_user": "1500"}})
    assert shell(nacre, "--from", name, "--policy", policy, "id -u; id -un") == ["1500", "sandbox"]
    assert nacre.run("--from", name, "--pull", "--", "true").returncode == 125


def test_each_sandbox_writes_to_a_layer_of_its_own(nacre, busybox, cache):
    flag = busybox(entry("app/old", "old\n"), entry("app/sub/file"), WorkingDir="/app")
    script = "echo new >old; rm -r sub; touch added; fails touch /bin/x; "
    script += "echo ready; read _; cat old; ls"
    first = nacre.popen(flag, "--", "sh", "-ec", FAILS + script)
    assert first.stdout.readline() == "ready\n"
    before = {path: path.lstat().st_ctime_ns for path in cache.rglob("*")}
    assert shell(nacre, flag, "cat old; ls; echo other >old") == ["old", "old", "sub"]
    assert first.communicate("\n")[0].split() == ["new", "added", "old"]
    assert {path: path.lstat().st_ctime_ns for path in cache.rglob("*")} == before
    assert shell(nacre, flag, "cat old; ls") == ["old", "old", "sub"]


def test_a_kept_layer_carries_writes_to_the_next_start(nacre, busybox):
    for name in ("upper", "work"):
        (nacre.folder / "layer" / name).mkdir(parents=True)
    program = f"""if True:
        import functools, nacre._cli, nacre._runner.prepare as it
        it.Kept = functools.partial(it.Kept, image_layer="{nacre.folder}/layer")
        nacre._cli.main()"""
    flag = busybox(entry("app/old"), WorkingDir="/app")
    run = (sys.executable, "-c", program, "run", flag, "--", "sh", "-c")
    assert nacre.bare(*run, "ls; mv old new").stdout == "old\n"
    assert nacre.bare(*run, "ls").stdout == "new\n"
    assert shell(nacre, flag, "ls") == ["old"]


def test_a_policys_paths_are_the_images_and_only_flags_name_the_hosts(nacre, busybox):
    (data := nacre.folder / "data").mkdir()
    (data / "file").write_text("the host's\n")
    policy = own_policy(files(read_write=[str(data), "/door", "/dev/kmsg"], read_only=["/opt"]))
    inner = entry(f"{data}/file", "the image's\n")
    flag = busybox(policy, inner, link("door", data), entry("opt/a"), entry("srv/tool", mode=0o755))
    script = f"cat {data}/file; echo x >/door/file; ls /opt; "
    script += "fails touch /opt/b; fails ls /srv; fails ls /dev/kmsg"
    assert shell(nacre, flag, script) == ["the image's", "a"]
    script = f"cat /door/file; fails touch {data}/file"
    assert shell(nacre, flag, f"--ro={data}", script) == ["the host's"]
    assert (data / "file").read_text() == "the host's\n"
    refused = nacre.run(flag, f"--ro={data}", "--", "/srv/tool").stderr
    assert f"cannot grant the host's {data}" in refused and "grant the host's /dev/kmsg" in refused
    assert "add its folder to the policy's read_only" in refused


def test_the_images_policy_applies_unless_another_is_given(nacre, busybox, serve):
    server = serve("docs.example", port=80, tls=False)
    allowing = rule({"host": "docs.example", "port": 80})
    allowing["network_policies"]["lab"]["binaries"] = [{"path": "/bin/wget"}]  # a link in there
    wget = (busybox(own_policy(allowing)), "--", "wget", "-qO-", server.url)
    allowed = nacre.run(*wget)
    assert allowed.returncode == 0 and "own policy opens the network" in allowed.stderr
    assert nacre.run("--policy", nacre.policy(files()), *wget).returncode == 1
    assert len(server.requests) == 1
    broken = nacre.run(busybox(own_policy({"version": 1, "nonsense": 1})), "--", "true")
    assert broken.returncode == 125 and ".tar:/etc/openshell/policy.yaml:" in broken.stderr


def test_debians_clients_trust_the_sandbox_and_get_a_providers_key(nacre, serve):
    server = serve("api.example")
    script = f"""
        curl -fsS {server.url}/curl -H "Authorization: Bearer $API_KEY" >answer
        python3 -c 'import urllib.request as u; u.urlopen("{server.url}/python")'
        env -i curl -fsS {server.url}/system-store >/dev/null
        fails curl -fsS https://other.example
        git init -q repository; fails cat /etc/shadow
        getent passwd daemon | cut -d: -f3; echo $API_KEY
    """
    flags = with_key(nacre, rest("api.example"))
    daemon, placeholder = shell(nacre, f"--from={built('debian')}", *flags, script)
    assert [request.path for request in server.requests] == ["/curl", "/python", "/system-store"]
    assert server.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert daemon == "1" and SECRET not in placeholder + (nacre.work / "answer").read_text()


@pytest.mark.parametrize("user", ["", "ada"])
def test_a_providers_files_and_the_users_instructions_are_in_the_home(nacre, busybox, user):
    (nacre.home / ".claude").mkdir()
    (nacre.home / ".claude/CLAUDE.md").write_text("be brief\n")
    flag = busybox(entry("etc/passwd", PASSWD), folder("home/ada"), User=user)
    script = "cd; cat .claude/*.md; grep -c Onboarding .claude.json; fails touch .claude/CLAUDE.md"
    env = {"ANTHROPIC_API_KEY": "made-up-key-0123456789"}
    assert shell(nacre, flag, "--provider=claude-code", script, env=env) == ["be brief", "1"]


def test_the_archive_and_gits_files_stay_guarded(nacre):
    (nacre.work / "root.tar").write_bytes(built("busybox").read_bytes())
    assert nacre.bare("git", "init", "-q").returncode == 0
    script = "touch other; fails touch root.tar; fails mv root.tar x; fails touch .git/config"
    assert shell(nacre, "--from=root.tar", script) == []


def test_no_sandbox_can_write_the_cache(nacre):
    del nacre.env["XDG_CACHE_HOME"]
    broad = ("--workdir", nacre.home, "--allow-broad-workdir")
    script = """
        touch .cache/other; fails ls .cache/nacre; fails mkdir .cache/nacre/new
        fails mv .cache/nacre x; fails mv .cache x
    """
    assert shell(nacre, *broad, script) == []
    assert shell(nacre, f"--from={built('busybox')}", *broad, script) == []
    named = nacre.run("--rw", nacre.home / ".cache/nacre/images", "--", "true")
    assert named.returncode == 125 and "cannot be granted" in named.stderr


def test_deny_and_review_work_in_an_image(nacre, busybox):
    (nacre.work / ".env").write_text("secret")
    inner = [entry("app/.env", "secret"), entry("app/fine", "fine\n"), entry("opt/real/a.key", "k")]
    flag = busybox(*inner, link("opt/keys", "/opt/real"), WorkingDir="/app")
    policy = nacre.policy(files(read_only=["/opt"], deny=[".env", "/opt/keys/*.key"]))
    script = f"cat fine .env {nacre.work}/.env /opt/real/a.key || true; touch {nacre.work}/new"
    assert shell(nacre, flag, "--policy", policy, "--review", script) == ["fine"]
    assert nacre.cli("changes", "list").stdout.split() == ["added", "new"]
    assert not (nacre.work / "new").exists()


def test_print_policy_says_whose_each_path_is(nacre, busybox):
    printed = nacre.run(busybox(WorkingDir="/app"), "--print-policy").stdout
    assert "- /  # the image\n" in printed and "- /app  # the image's WORKDIR\n" in printed
    assert "/lib64" not in printed and str(nacre.home) not in printed
    assert [line for line in printed.splitlines() if "the host's" in line] == [
        f"# the host's all the same: {nacre.work}"
    ]


def test_an_image_neither_needs_a_boundarys_grant_nor_widens_one(nacre, busybox):
    (data := nacre.folder / "data").mkdir()
    flag = busybox(link("door", data), WorkingDir=str(nacre.folder))

    def status(boundary, *flags):
        return nacre.run("--boundary", nacre.policy(boundary), *flags, "--", "true").returncode

    assert status(files(), flag) == 0
    assert status(files(read_only=[str(data)]), flag, f"--ro={data}") == 0
    assert status(files(read_only=["/door"]), flag, f"--ro={data}") == 125
    assert status(files(), busybox(own_policy(rule(rest("api.example"))))) == 125


def test_an_image_that_cannot_be_used_gives_a_message(nacre, busybox):
    top = nacre.folder.parts[1]
    for flag, message in (
        ("--from=", "not an image's name"),
        ("--from=gone.tar", "No such file"),
        ("--from=ubuntu", "NACRE_REGISTRY"),
        (busybox(link(top, "/elsewhere")), f"the image's /{top} is in the way"),
    ):
        done = nacre.run(flag, "--", "true")
        assert done.returncode == 125 and message in done.stderr, done.stderr
