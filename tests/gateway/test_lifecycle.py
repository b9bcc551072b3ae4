"""Sandboxes and templates, through the API of a real gateway."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nacre._api import pb
from nacre._sdk.errors import NacreError
from tests.lab.gateway import eventually


def phase(sandbox):
    return pb.SandboxPhase.Name(sandbox.status.phase).removeprefix("SANDBOX_PHASE_")


def get(gateway, name):
    return gateway.call("GetSandbox", name=name).sandbox


def names(gateway, **filters):
    return [box.metadata.name for box in gateway.call("ListSandboxes", **filters).sandboxes]


def refused(gateway, method, **fields):
    with pytest.raises(NacreError) as raised:
        gateway.call(method, **fields)
    return f"{raised.value.code}: {raised.value}"


def test_each_call_answers_when_the_sandbox_has_settled(gateway):
    created = gateway.call("CreateSandbox", labels={"team": "a"}).sandbox
    name = created.metadata.name
    assert (phase(created), created.metadata.workspace) == ("READY", "default")
    assert created == get(gateway, name)
    assert created.status.current_policy_version == 1
    assert names(gateway, label_selector="team=a") == [name]
    assert names(gateway, label_selector="team=b") == []
    gateway.run_in(name, "sh", "-c", "echo kept > /sandbox/file")

    for method, expected in (("Suspend", "SUSPENDED"), ("Resume", "READY"), ("Stop", "STOPPED")):
        for _ in range(2):
            assert phase(gateway.call(f"{method}Sandbox", name=name).sandbox) == expected
        if expected != "READY":
            with pytest.raises(NacreError, match=f"phase is {expected.title()}"):
                gateway.run_in(name, "true")
    assert refused(gateway, "SuspendSandbox", name=name).startswith("FAILED_PRECONDITION")
    started = gateway.call("StartSandbox", name=name).sandbox
    assert phase(started) == "READY"
    assert started.status.main_process_instance_id != created.status.main_process_instance_id
    assert gateway.call("StartSandbox", name=name).sandbox == started
    assert gateway.run_in(name, "cat", "/sandbox/file").stdout == "kept\n"

    deleted = gateway.call("DeleteSandbox", name=name)
    assert deleted.outcome == pb.DELETION_OUTCOME_COMPLETED
    assert deleted.sandbox_id == created.metadata.id
    assert refused(gateway, "GetSandbox", name=name).startswith("NOT_FOUND")
    assert refused(gateway, "DeleteSandbox", name=name).startswith("NOT_FOUND")
    again = gateway.call("DeleteSandbox", name=name, allow_missing=True)
    assert again.outcome == pb.DELETION_OUTCOME_ALREADY_ABSENT


def test_a_failed_main_process_is_restarted_until_it_succeeds(gateway):
    script = "echo >> /sandbox/runs; [ $(wc -l < /sandbox/runs) -ge 2 ]"
    policy = pb.SANDBOX_RESTART_POLICY_ON_FAILURE
    gateway.create("flaky", "sh", "-c", script, restart_policy=policy)
    eventually(lambda: phase(get(gateway, "flaky")) == "COMPLETED")
    status = get(gateway, "flaky").status
    assert (status.restart_count, status.exit_code) == (1, 0)
    assert status.conditions[0].reason == "MainProcessCompleted"
    assert gateway.call("StartSandbox", name="flaky").sandbox.status.restart_count == 0


def test_a_watcher_sees_changes_and_log_lines_until_the_end(gateway):
    def watch(**flags):
        return gateway.call("WatchSandbox", sandbox="watched", **flags)

    gateway.create("watched")
    assert [phase(event.sandbox) for event in watch()] == ["READY"]
    statuses, lines = watch(follow_status=True, stop_on_terminal=True), watch(follow_logs=True)
    assert phase(next(statuses).sandbox) == phase(next(lines).sandbox) == "READY"
    gateway.call("StopSandbox", name="watched")
    assert [phase(event.sandbox) for event in statuses][-1] == "STOPPED"
    assert any("sandbox is Stopped" in event.log.message for event in lines)
    gateway.call("DeleteSandbox", name="watched")
    assert all(event.HasField("log") for event in lines)


def test_stop_cancels_a_restart(gateway):
    gateway.create("loop", "true", restart_policy=pb.SANDBOX_RESTART_POLICY_ALWAYS)
    eventually(lambda: get(gateway, "loop").status.restart_count)
    stopped = gateway.call("StopSandbox", name="loop").sandbox
    assert phase(stopped) == "STOPPED"
    assert not stopped.status.HasField("next_restart_time")


def test_a_failure_keeps_its_code_and_delete_on_exit_keeps_nothing(gateway):
    gateway.create("fails", "sh", "-c", "exit 3")
    eventually(lambda: phase(get(gateway, "fails")) == "ERROR")
    assert get(gateway, "fails").status.exit_code == 3

    spec, scope = pb.SandboxSpec(command=["true"]), gateway.connection.scope
    create = pb.CreateSandboxRequest(name="brief", spec=spec, workspace_scope=scope)
    gateway.call("LaunchSandbox", create=create, delete_on_exit=True)
    eventually(lambda: "brief" not in names(gateway))
    assert "fails" in names(gateway)


def test_a_start_that_fails_says_why_and_can_be_tried_again(gateway):
    create = pb.CreateSandboxRequest(name="homeless", workspace_scope=gateway.connection.scope)
    host = pb.HostContext(workdir=str(gateway.work / "later"))
    failed = gateway.call("LaunchSandbox", create=create, host=host, wait=True).sandbox
    assert phase(failed) == "ERROR"
    assert "later is not a folder" in failed.status.conditions[0].message
    (gateway.work / "later").mkdir()
    assert phase(gateway.call("StartSandbox", name="homeless").sandbox) == "READY"


def test_racing_calls_make_one_sandbox_and_leave_nothing(gateway):
    def attempt(method):
        try:
            return gateway.call(method, name="raced")
        except NacreError as error:
            return error.code

    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(attempt, ["CreateSandbox"] * 4))
        assert made.count("ALREADY_EXISTS") == 3
        ended = list(pool.map(attempt, ["StopSandbox", "StartSandbox", "DeleteSandbox"] * 2))
    assert {code for code in ended if isinstance(code, str)} <= {"NOT_FOUND", "FAILED_PRECONDITION"}
    assert "raced" not in names(gateway)
    (sandbox,) = (reply.sandbox for reply in made if not isinstance(reply, str))
    assert not (gateway.folder_of_state / "sandboxes" / sandbox.metadata.id).exists()


def test_delete_does_not_wait_for_a_start(gateway):
    create = pb.CreateSandboxRequest(name="hasty", workspace_scope=gateway.connection.scope)
    sandbox = gateway.call("LaunchSandbox", create=create).sandbox
    assert phase(sandbox) == "PROVISIONING"
    assert gateway.call("DeleteSandbox", name="hasty").outcome == pb.DELETION_OUTCOME_COMPLETED
    assert not (gateway.folder_of_state / "sandboxes" / sandbox.metadata.id).exists()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"name": "x" * 20}, "INVALID_ARGUMENT"),
        ({"name": "../x"}, "INVALID_ARGUMENT"),
        ({"labels": {"a": "b,c=d"}}, "INVALID_ARGUMENT"),
        ({"annotations": {"internal.openshell.ai/a": ""}}, "reserved"),
        ({"workspace_scope": None}, "must name one workspace"),
        ({"workspace_scope": {"workspace": "other"}}, "NOT_FOUND: workspace 'other'"),
        ({"workload_template": "absent"}, "NOT_FOUND: template 'absent'"),
        ({"request_id": "a"}, "UNIMPLEMENTED"),
        ({"service_exposures": [{"target_port": 80}]}, "UNIMPLEMENTED"),
        ({"spec": {"template": {"driver_config": {"vm": {"a": 1}}}}}, "is not supported"),
        ({"spec": {"resource_requirements": {"gpu": {"count": 2}}}}, "count is not supported"),
        ({"spec": {"template": {"resources": {"limits": {"cpu": "x"}}}}}, "a number of cores"),
        ({"spec": {"template": {"resources": {"requests": {"cpu": "1"}}}}}, "only limits.cpu"),
        ({"spec": {"environment": {"A=B": ""}}}, "cannot name a variable"),
        ({"spec": {"environment": {"OPENSHELL_A": ""}}}, "reserved"),
        ({"spec": {"command": ["a\0"]}}, "NUL"),
        ({"spec": {"command": ["x" * 200_000]}}, "too large"),
        ({"spec": {"providers": ["absent"]}}, "'absent'"),
    ],
)
def test_a_request_that_cannot_be_honoured_creates_nothing(gateway, fields, said):
    before = names(gateway)
    assert said in refused(gateway, "CreateSandbox", **fields)
    assert set(names(gateway)) <= set(before)


def test_a_long_list_of_policy_errors_reaches_the_caller(gateway):
    text = "version: 1\n" + "".join(f"{'é' * 100}{number}: 1\n" for number in range(99))
    with pytest.raises(NacreError, match=r"policy\.yaml:2: error") as raised:
        gateway.create("wrong", policy=text)
    assert raised.value.code == "INVALID_ARGUMENT"


def test_a_sandbox_copies_its_template(gateway):
    def template(name, **workload):
        spec = pb.SandboxWorkloadTemplateSpec(workload=pb.SandboxWorkloadConfig(**workload))
        meta = pb.ObjectMeta(name=name, labels={"size": name})
        return pb.SandboxWorkloadTemplate(metadata=meta, spec=spec)

    small = template("small", environment={"SIZE": "s"})
    made = gateway.call("CreateSandboxTemplate", template=small).template
    gateway.call("CreateSandboxTemplate", template=template("large", resources={"cpu": "4"}))
    assert made.spec == small.spec
    assert gateway.call("GetSandboxTemplate", name="small").template == made
    assert refused(gateway, "CreateSandboxTemplate", template=small).startswith("ALREADY_EXISTS")
    counted = template("counted", resources={"gpu": {"count": 2}})
    assert refused(gateway, "CreateSandboxTemplate", template=counted).startswith("UNIMPLEMENTED")
    first = gateway.call("ListSandboxTemplates", page_size=1)
    rest = gateway.call("ListSandboxTemplates", page_token=first.next_page_token)
    assert list(first.templates) == [made]
    assert [each.spec.workload.resources.cpu for each in rest.templates] == ["4"]

    sandbox = gateway.call("CreateSandbox", name="shaped", workload_template="small").sandbox
    assert sandbox.created_from_workload_template.name == "small"
    gateway.call("DeleteSandboxTemplate", name="small")
    assert refused(gateway, "GetSandboxTemplate", name="small").startswith("NOT_FOUND")
    assert gateway.run_in("shaped", "printenv", "SIZE").stdout == "s\n"
