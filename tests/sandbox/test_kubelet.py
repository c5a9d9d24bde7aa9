"""Tests container states, logs and the fake runtime."""

import re
import time
from base64 import b64encode

import pytest
import time_machine

from sandbox import ApiError, FakeRuntime, Launch, Scripted
from sandbox.kinds import SECRET
from sandbox.objects import get_condition, get_phase, is_terminating, timestamp
from tests.sandbox.helpers import JOBS, PODS, job_phase, list_pods, read_log, stepped, submit, task

POD = "a-worker-0"


@pytest.fixture
def box(tmp_path):
    with stepped(tmp_path) as box:
        yield box


def state(box, field="containerStatuses"):
    return box.api.get(f"{PODS}/{POD}")["status"][field][0]["state"]


def act_out(script, seconds_ago):
    pod = {"metadata": {"name": "p", "uid": "u"}}
    process = FakeRuntime().start(Launch(pod, {}, ["sh", "-c", script], {"A": "b"}, time.time() - seconds_ago))
    outcome = process.outcome()
    return [line.text.decode() for line in process.output()], outcome and outcome.exit_code


@pytest.mark.parametrize(
    ("script", "lines", "exit_code"),
    [
        ("echo one; echo two && exit 3\necho never", ["one", "two"], 3),
        ("echo before; sleep 60; echo after", ["before"], None),
        ("sleep 0.5\r\necho after\r\n", ["after"], 0),
        ("""echo 'a; $A' "b && $A" ${A}c \\$A""", ["a; $A b && b bc $A"], 0),
        ("#!/bin/sh\n# it's a comment\nset -e; cd /data\nexport A=z; echo $A # again", ["z"], 0),
        ("echo it's open", ["it's open"], 0),
    ],
)
def test_simple_commands_are_acted_out(script, lines, exit_code):
    assert act_out(script, seconds_ago=1) == (lines, exit_code)


def test_any_other_command_is_not_run_but_shown_as_training(tmp_path):
    script = f"touch {tmp_path}/trace && python train.py"
    assert act_out(script, seconds_ago=19)[1] is None
    lines, exit_code = act_out(script, seconds_ago=41)
    assert "simulated" in lines[0]
    assert any("loss" in line for line in lines)
    assert exit_code == 0
    assert list(tmp_path.iterdir()) == []


def test_doubled_dollars_arrive_single(box):
    submit(box, "a", task(script="echo '$$ $(HOSTNAME)'"))
    assert read_log(box, POD) == b"$$ $(HOSTNAME)\n"


def test_log_options(box):
    submit(box, "a", task(script="echo one; sleep 100; echo two; echo three"))
    later = time.time() + 110
    with time_machine.travel(later):
        assert read_log(box, POD, "container=main") == b"one\ntwo\nthree\n"
        assert read_log(box, POD, f"sinceTime={timestamp(later - 50)}") == b"two\nthree\n"
        assert re.match(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z one\n", read_log(box, POD, "timestamps=true"))


def test_a_missing_image_backs_off_and_has_no_log(box):
    submit(box, "a", task(container={"image": "no-such-image:1"}))
    assert state(box)["waiting"]["reason"] == "ImagePullBackOff"
    assert "not found" in state(box)["waiting"]["message"]
    with pytest.raises(ApiError, match=r"400.*waiting to start"):
        read_log(box, POD)


def test_a_container_waits_for_its_secret(box):
    variable = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "k"}}}
    submit(box, "a", task(script="echo $KEY", container={"env": [variable]}))
    assert state(box)["waiting"] == {"reason": "CreateContainerConfigError", "message": 'secret "keys" not found'}
    box.api.post(SECRET.path("default"), {"metadata": {"name": "keys"}, "data": {"k": b64encode(b"value").decode()}})
    box.controllers.settle()
    assert read_log(box, POD) == b"value\n"


def test_a_pod_with_a_missing_claim_is_unschedulable(box):
    submit(box, "a", task(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]))
    assert (
        get_condition(list_pods(box, "a")[0], "PodScheduled")["message"] == 'persistentvolumeclaim "absent" not found'
    )
    assert read_log(box, POD) == b""


def test_a_failed_init_container_fails_the_pod(box):
    submit(box, "a", task(initContainers=[{"name": "fetch", "image": "tools", "command": ["sh", "-c", "exit 7"]}]))
    assert state(box, "initContainerStatuses")["terminated"]["exitCode"] == 7
    assert state(box) == {"waiting": {"reason": "PodInitializing"}}
    assert job_phase(box, "a") == "Failed"


def test_a_pod_is_stopped_at_its_deadline(box):
    submit(box, "a", task(activeDeadlineSeconds=60))
    with time_machine.travel(time.time() + 61):
        box.controllers.settle()
    assert (job_phase(box, "a"), list_pods(box, "a")[0]["status"]["reason"]) == ("Failed", "DeadlineExceeded")


def test_a_pod_on_a_dead_node_stays_terminating(box):
    submit(box, "a", task())
    box.api.patch("/api/v1/nodes/n1/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    box.api.delete(f"{JOBS}/a")
    box.controllers.settle()
    assert [(get_phase(pod), is_terminating(pod)) for pod in list_pods(box, "a")] == [("Running", True)]


class OutOfMemory:
    def start(self, launch):
        if launch.script == "broken":
            raise OSError("no such program")
        return Scripted(launch, [(0, b"\xff\xfe")], seconds=0, exit_code=137, reason="OOMKilled")


def test_a_test_can_bring_its_own_runtime(tmp_path):
    with stepped(tmp_path, runtime=OutOfMemory()) as box:
        submit(box, "b", task(script="broken"))
        submit(box, "a", task())
        assert job_phase(box, "b") == "Failed"
        assert (state(box)["terminated"]["exitCode"], state(box)["terminated"]["reason"]) == (137, "OOMKilled")
        assert read_log(box, POD) == b"\xff\xfe\n"
