"""`nacre run` stands in for its command: exit status, signals and standard streams."""

import os
import signal
import socket
import subprocess

import pytest

from tests.e2e.inside import WAIT, python, ready, refusal, sh, write

# Prints the name of each signal, until its input ends.
LISTENER = """
import os, signal, sys, threading
names = "HUP INT QUIT TERM USR1 USR2 ALRM WINCH CONT".split()
numbers = [signal.Signals["SIG" + name] for name in names]
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(3))).start()
print("ready", flush=True)
while True:
    print(signal.sigwait(numbers).name, flush=True)
"""


def shell(nacre, script, **options):
    """A script outside the sandbox, in which `run` is `nacre run --`."""
    return nacre.bare(
        "bash", "-c", f'run() {{ "$0" run -- "$@"; }}\n{script}', nacre.program, **options
    )


@pytest.mark.parametrize("code", [0, 1, 125, 255])
def test_the_exit_code_passes_through_in_silence(nacre, code):
    result = nacre.run("--", "sh", "-c", f"exit {code}")
    assert (result.returncode, result.stdout, result.stderr) == (code, "", "")


@pytest.mark.parametrize("command", ["true", "absent"])
def test_python_has_nothing_to_warn_of(nacre, command):
    plain, strict = (nacre.run("--", command, env={"PYTHONWARNINGS": w}) for w in ("", "error"))
    assert (strict.returncode, strict.stderr) == (plain.returncode, plain.stderr)


def test_arguments_arrive_as_they_are(nacre):
    words = ["", "a b", "--policy", "--", "$HOME", "x" * 100_000, "y" * 100_000, "z" * 100_000]
    assert nacre.run("printf", r"%s\n", *words).stdout.split("\n")[:-1] == words


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("absent", 127, "No such file or directory"),
        ("./unmarked", 126, "Permission denied"),
        ("/usr", 126, "Permission denied"),
    ],
)
def test_a_command_that_cannot_start_exits_as_with_env(nacre, command, status, message):
    write(nacre.work / "unmarked", "#!/bin/sh\n")
    result = nacre.run("--", command)
    assert (result.returncode, result.stderr) == (status, f"nacre: {command}: {message}\n")
    assert nacre.bare("env", command).returncode == status


def test_a_script_without_a_first_line_runs_as_with_env(nacre):
    write(nacre.work / "script", "echo ran\n", 0o755)
    assert nacre.run("--", "./script").stdout == "ran\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--bogus",), "unrecognized arguments: --bogus"),
        (("--policy", "absent.yaml"), "absent.yaml"),
        (("--policy", "a", "--policy", "b"), "only once"),
        (("--provider", "absent"), "absent"),
        (("--allow", "https://a.example/x"), "write --allow a.example"),
        (("--log", "absent/log"), "--log absent/log: No such file"),
        (("--workdir", ""), "--workdir"),
        (("--workdir", "/proc", "--print-policy"), "cannot be the work folder"),
    ],
)
def test_nacres_own_failures_exit_with_125_and_a_message(nacre, flags, message):
    assert message in refusal(nacre, *flags)


def test_run_without_a_command_says_how_to_give_one(nacre):
    result = nacre.cli("run")
    assert result.returncode == 125 and "nacre run -- bash" in result.stderr


@pytest.mark.parametrize("name", ["TERM", "KILL", "INT", "SEGV"])
def test_a_command_killed_by_a_signal_looks_so_from_outside(nacre, name):
    result = nacre.run("--", "sh", "-c", f"ulimit -c 0; kill -{name} $$")
    assert (result.returncode, result.stderr) == (-signal.Signals[f"SIG{name}"], "")


def test_signals_sent_to_nacre_reach_the_command(nacre):
    process = ready(nacre.popen("--", *python(LISTENER)))
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "WINCH"):
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.stdout.readline() == f"SIG{name}\n"
    process.communicate()
    assert process.returncode == 3


def test_a_signal_that_the_command_does_not_handle_ends_both(nacre):
    process = ready(nacre.popen("--", *WAIT))
    process.terminate()
    assert process.wait() == -signal.SIGTERM


def test_stopping_and_continuing_nacre_does_so_to_the_command(nacre):
    process = ready(nacre.popen("--", *python(LISTENER), start_new_session=False, process_group=0))
    process.send_signal(signal.SIGTSTP)
    assert os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status == signal.SIGTSTP
    process.send_signal(signal.SIGCONT)
    assert process.stdout.readline() == "SIGCONT\n"


def test_the_command_ignores_the_signals_that_nacre_was_told_to_and_no_others(nacre):
    script = "run grep -E '^Sig(Ign|Blk)' /proc/self/status"
    masks = shell(nacre, f"{script}; trap '' HUP; {script}").stdout.split()[1::2]
    ordinary = (1 << 31) - 1  # the C library keeps real-time signals for itself
    assert [int(mask, 16) & ordinary for mask in masks] == [0, 0, 0, 1 << signal.SIGHUP - 1]


def test_the_umask_and_limits_pass_through(nacre):
    result = shell(nacre, "umask 027; ulimit -Sn 200; run sh -c 'umask; ulimit -n'")
    assert result.stdout.split() == ["0027", "200"]


def test_pipes_stay_the_same_pipes(nacre):
    process = nacre.popen("--", "stat", "-Lc", "%i", "/dev/stdin", "/dev/stdout", "/dev/stderr")
    ours = [
        os.fstat(end.fileno()).st_ino for end in (process.stdin, process.stdout, process.stderr)
    ]
    assert list(map(int, process.communicate()[0].split())) == ours


def test_the_streams_can_be_opened_by_name_and_stay_apart(nacre):
    script = "cat /dev/stdin > /dev/stdout; echo err > /dev/stderr"
    result = nacre.run("--", "sh", "-c", script, input="in\n")
    assert (result.stdout, result.stderr) == ("in\n", "err\n")


def test_a_reader_that_leaves_ends_the_command_quietly(nacre):
    result = shell(nacre, "run yes | head -1; echo ${PIPESTATUS[0]}")
    assert (result.stdout, result.stderr) == ("y\n141\n", "")


def test_the_reader_sees_the_end_when_the_command_closes_its_output(nacre):
    process = nacre.popen("--", "sh", "-c", "echo last; exec >&-; read line; exit $line")
    assert process.stdout.read() == "last\n"
    process.stdin.write("4\n")
    process.stdin.close()
    assert process.wait() == 4


def test_files_are_relayed_whole_and_in_order(nacre):
    (nacre.folder / "in").write_bytes(data := os.urandom(1 << 20))
    shell(nacre, "run sh -c 'cat; echo err >&2; echo out' < ../in > ../out 2>&1")
    assert (nacre.folder / "out").read_bytes() == data + b"err\nout\n"


def test_a_redirected_file_cannot_be_rewritten_through_its_descriptor(nacre):
    source, log = write(nacre.folder / "in", "input\n"), write(nacre.folder / "out", "earlier\n")
    shell(nacre, "run sh -c 'echo x > /dev/stdin; echo later > /dev/stdout' < ../in >> ../out")
    assert (source.read_text(), log.read_text()) == ("input\n", "earlier\nlater\n")


def test_input_that_the_command_did_not_read_is_left_for_the_next(nacre):
    write(nacre.folder / "in", "one\ntwo\n")
    result = shell(nacre, "{ run sh -c 'read a; echo inside $a'; cat; } < ../in")
    assert result.stdout == "inside one\ntwo\n"


def test_an_open_stdin_does_not_delay_the_exit(nacre):
    assert nacre.popen("--", "true").wait() == 0
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert nacre.popen("--", "true", stdin=theirs).wait() == 0


def test_a_background_child_that_holds_the_output_does_not_delay_the_exit(nacre):
    assert sh(nacre, "sleep 600 & echo done") == "done\n"


def test_closed_streams_are_no_obstacle(nacre):
    assert shell(nacre, "run sh -c 'cat; echo lost; exit 5' <&- >&- 2>&-").returncode == 5


def test_output_that_cannot_be_written_is_not_lost_in_silence(nacre):
    result = shell(nacre, "run echo text > /dev/full")
    assert "output is lost: No space left on device" in result.stderr
    assert result.returncode == 125


def test_nacres_own_output_fails_with_a_message_too(nacre):
    result = shell(nacre, '"$0" run --print-policy > /dev/full')
    assert (result.returncode, result.stderr) == (
        125,
        "nacre: [Errno 28] No space left on device\n",
    )


def test_without_a_terminal_a_denial_is_explained_at_once_and_repeats_are_folded(nacre):
    script = "for _ in 1 2 3; do : </dev/tcp/denied.example/443; done 2>/dev/null; read line"
    process = nacre.popen("--", "bash", "-c", script, stdout=subprocess.DEVNULL)
    assert process.stderr.readline().endswith("bash → denied.example:443\n")
    process.stdin.close()
    later = [line for line in process.stderr if line.startswith("nacre: denied")]
    assert len(later) == 1 and later[0].endswith("(3 times)\n")


def test_a_script_with_windows_line_ends_is_told_so(nacre):
    (nacre.work / "script").write_bytes(b"#!/bin/sh\r\necho ran\r\n")
    (nacre.work / "script").chmod(0o755)
    result = nacre.run("--", "./script")
    assert result.returncode == 127 and "CR LF" in result.stderr


def test_a_dash_is_not_taken_for_a_log_file(nacre):
    result = nacre.run("--log", "-", "--", "true")
    assert result.returncode == 125 and "/dev/stderr" in result.stderr
    assert nacre.run("--log", "/dev/null", "--", "true").returncode == 0
