"""The installed command against a live server."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

pytestmark = pytest.mark.client

SMALL = ("submit", "--type", "T4")


def test_login_keeps_the_token_privately_and_for_its_own_server(site, signed_out):
    demo, token = site
    assert "berth login" in signed_out.run("ls", code=77).stderr
    assert "API tokens page" in signed_out.run("login", demo.address, stdin="wrong\n", code=77).stderr
    file = signed_out.home / "berth/credentials.json"
    assert not file.exists()
    assert "as researcher" in signed_out.run("login", f"{demo.address}/", stdin=f"{token}\r\n").stderr
    assert file.stat().st_mode & 0o777 == 0o600
    assert "vision" in signed_out.run("quota").stdout
    assert "no token for" in signed_out.run("quota", BERTH_URL=demo.address + "/other", code=77).stderr
    signed_out.run("logout")
    assert not file.exists()


def test_a_jobs_whole_life(shell):
    first = int(shell.run(*SMALL, "--time", "1h", "--", "sleep", "infinity").stdout)
    name = "[red]second\x1b[2J"
    submitted = shell.run(*SMALL, "--name", name, "--after", f"any:{first}", "--", "echo", "a  b")
    second = int(submitted.stdout)
    assert submitted.stdout == f"{second}\n"
    assert "It will queue." in submitted.stderr
    assert f"waits for the end of #{first}" in shell.run("show", second).stdout
    listed = shell.run("ls").stdout
    assert "[red]second\ufffd[2J" in listed
    assert "\x1b" not in listed
    assert json.loads(shell.run("ls", "--json", "-n", 1).stdout)[0]["name"] == name

    assert shell.run("hold", second).stdout == f"Job {second}: held.\n"
    assert "goes on" in shell.run("wait", second, "--timeout", "1s", code=124).stderr
    assert "Job 999999: " in shell.run("cancel", 999_999, first, code=66).stderr
    with shell.start("logs", "-f", second, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as following:
        assert "held" in following.stderr.readline()
        shell.run("release", second)
        assert following.communicate(timeout=120)[0] == "a  b\n"
    assert json.loads(shell.run("wait", second, "--json").stdout)[0]["state"] == "succeeded"
    assert "cancelled" in shell.run("wait", second, first, code=1).stderr


def test_a_script_is_followed_to_its_exit_code(shell):
    script = (
        "#!/bin/bash\r\n#PBS -q t4\r\n#PBS -l ngpus=2,walltime=600\r\n#PBS -k oe\r\necho $PBS_JOBNAME\r\nexit 3\r\n"
    )
    (shell.home / "train.pbs").write_bytes(script.encode("utf-16"))
    done = shell.run("submit", "train.pbs", "--follow", "--", "--fast", code=3)
    assert done.stdout == "train\n"
    assert "Warning: line 4: -k oe" in done.stderr
    job = json.loads(shell.run("ls", "--json", "-n", 1).stdout)[0]
    assert (job["devicesPerNode"], job["timeLimitSeconds"], job["batch"]["arguments"]) == (2, 600, ["--fast"])


def test_an_array_is_waited_for_as_a_whole(shell):
    script = "#SBATCH --gres=gpu:t4:1 --array=0,5\nexit $SLURM_ARRAY_TASK_ID\n"
    array = int(shell.run("submit", "-", stdin=script).stdout)
    shell.run("wait", array, code=5)
    shell.run("wait", array, "--alone")
    assert "1 succeeded, 1 failed" in shell.run("ls").stdout


def test_an_arrays_id_stands_for_all_its_jobs_until_the_last_has_ended(shell, sdk):
    job = {"project": "vision", "device_type": "T4", "devices_per_node": 1, "image": "python:3.12", "name": "sweep"}
    array = sdk.submit(job, command="sleep $BERTH_ARRAY_INDEX", array_indices="0,600,601", array_max_running=1)
    first, second, third = array.array_jobs()
    assert first.wait(60).state == "succeeded"
    while second.refresh().state != "running":
        time.sleep(0.2)

    whole = sdk.job(array.id)
    assert (whole.state, whole.finished, whole.exit_code, whole.finished_at) == ("running", False, None, None)
    assert shell.run("show", array.id).stdout.splitlines()[1].split() == ["State", "running"]
    assert json.loads(shell.run("show", array.id, "--json").stdout)["state"] == "running"
    assert json.loads(shell.run("show", array.id, "--json", "--alone").stdout)["state"] == "succeeded"
    assert "1 queued, 1 running, 1 succeeded" in shell.run("logs", "-f", array.id).stderr
    listed = json.loads(shell.run("ls", "--array", array.id, "-s", "queued", "-s", "running", "--json").stdout)
    assert [each["id"] for each in listed] == [third.id, second.id]

    first.cancel()  # As one of the array's jobs, it stands only for itself.
    assert third.refresh().state == "queued"
    assert (whole.cancel().wait(60).state, whole.exit_code) == ("cancelled", None)
    assert whole.finished_at == second.refresh().finished_at


def test_an_option_that_takes_one_value_is_refused_twice(shell):
    assert "--project takes one value" in shell.run("ls", "-p", "vision", "--project", "speech", code=2).stderr
    assert shell.run(*SMALL, "--name", "default", "--name", "mine", "--dry-run").stdout.startswith("mine:")


def test_a_dry_run_stores_nothing_and_its_alternatives_start_now(shell, sdk):
    newest = next(sdk.jobs()).id
    (shell.home / "job.yaml").write_text("deviceType: nvidia_gpu_amd64_GTX2080TI\ndevicesPerNode: 8\ncommand: ls\n")
    lines = shell.run("submit", "job.yaml", "--dry-run").stdout.splitlines()
    assert lines[1] == "It will queue."
    alternative = lines[lines.index("These would start now:") + 1].split()
    assert "It starts now." in shell.run("submit", "job.yaml", "--dry-run", *alternative).stdout
    shell.run("submit", "job.yaml", "--no-queue", code=75)
    for dry_run in ([], ["--dry-run"]):
        shell.run("submit", "job.yaml", *alternative, "--array", "1-50", "--no-queue", *dry_run, code=75)
    refused = shell.run("submit", "job.yaml", "--dry-run", "--devices", 99, "--json", code=65)
    assert json.loads(refused.stdout)["reasons"][0]["code"] == "over_quota"
    assert next(sdk.jobs()).id == newest


def test_submit_and_show_print_the_cpu_and_memory_and_their_charge(shell, sdk):
    submitted = shell.run(*SMALL, "--", "true")
    (attempt,) = sdk.job(int(submitted.stdout)).wait(120).attempts
    assert f"CPU per node: {attempt.cpu}. Memory per node: {attempt.memory}." in submitted.stderr
    assert attempt.memory in shell.run("show", submitted.stdout.strip()).stdout
    hog = shell.run("submit", "--type", "Ascend910", "--devices", 0, "--cpu", 100, "--dry-run", "--", "true")
    assert "of them for CPU or memory" in hog.stdout


def test_a_cpu_only_type_gets_no_devices_by_default(shell):
    for project in ((), ("--project", "vision")):
        told = json.loads(shell.run("submit", "--type", "cpu-amd64", *project, "--dry-run", "--json").stdout)
        assert (told["verdict"], told["job"]["devicesPerNode"]) == ("starts_now", 0)


def test_words_after_the_dashes_reach_the_program_as_typed(shell):
    words = ["a b", "$HOME", "it's", "*", "", "--", "--json", ";id", "line\r\nend", "训练\\"]
    job = json.loads(shell.run(*SMALL, "--json", "--", "printf", "%s|", *words).stdout)
    shell.run("cancel", job["id"])
    assert subprocess.check_output(["sh", "-c", job["command"]]).decode() == "".join(f"{word}|" for word in words)


def test_free_shows_nodes_and_the_sizes_that_start_now(shell):
    table = shell.run("free", "--type", "nvidia_gpu_amd64_GTX2080TI").stdout
    assert "8 / 15" in table
    assert "up to 5" in table
    assert "gtx-01:5  gtx-02:3" in table
    by_node = shell.run("free", "--all", "--type", "A100").stdout
    assert all(words in by_node for words in ("cordoned", "unavailable"))
    answer = json.loads(shell.run("free", "--json", "--project", "vision", "--type", "T4").stdout)
    assert [answer["inventory"]["T4"]["capacity"], answer["free"][0]["capacity"], len(answer["choices"])] == [16, 16, 1]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("submit", "--", "ls"), 2, "Give --type with one of: "),
        ((*SMALL, "train.py"), 2, "put -- before it"),
        ((*SMALL, "--time", "90", "--", "ls"), 2, "such as 90m"),
        ((*SMALL, "--memory", "16GB", "--", "ls"), 65, "--memory: Write an amount of memory"),
        ((*SMALL, "--devices", "64", "--", "ls"), 65, "`berth quota`"),
        (("submit", "bad.yaml"), 65, "line 1: nodse: Unknown field. Did you mean nodes?"),
    ],
)
def test_errors_say_what_to_do(shell, arguments, code, words):
    (shell.home / "bad.yaml").write_text("nodse: 2")
    done = shell.run(*arguments, code=code)
    assert (done.stdout, words in done.stderr) == ("", True), done.stderr


def test_it_speaks_chinese(shell):
    assert shell.run("show", 999_999, code=66, LANG="zh_CN.UTF-8").stderr.startswith("错误： 此内容不存在")


@contextmanager
def losing_answers(address, *, first):
    """A relay that passes on each request, and hangs up instead of passing on the first few answers to a POST."""
    host, port = address.removeprefix("http://").split(":")

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def serve(listener):
        posts = 0
        with suppress(OSError):
            while near := listener.accept()[0]:
                far, head = socket.create_connection((host, int(port))), near.recv(65536)
                far.sendall(head.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
                threading.Thread(target=copy, args=(near, far), daemon=True).start()
                posts += head.startswith(b"POST")
                far.recv(1) if head.startswith(b"POST") and posts <= first else copy(far, near)
                near.shutdown(socket.SHUT_RDWR)

    with socket.create_server((host, 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield f"http://{host}:{listener.getsockname()[1]}"


def test_lost_answers_never_submit_twice(site, shell, sdk):
    submit = (*SMALL, "--devices", "1", "--project", "vision", "--name")
    with losing_answers(site[0].address, first=2) as relay:
        job = int(shell.run(*submit, "retried", "--", "true", BERTH_URL=relay).stdout)
    assert [each.id for each in sdk.jobs(search="retried")] == [job]

    with losing_answers(site[0].address, first=99) as relay:
        advice = shell.run(*submit, "unanswered", "--", "true", BERTH_URL=relay, code=69).stderr.splitlines()[0]
    job = int(shell.run(*submit, "unanswered", *advice.split()[-2:], "--", "true").stdout)
    assert [each.id for each in sdk.jobs(search="unanswered")] == [job]


def read_until(terminal, text, times=1):
    screen, deadline = b"", time.monotonic() + 30
    while screen.count(text) < times:
        assert select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0], screen
        assert time.monotonic() < deadline, screen
        screen += os.read(terminal, 4096)
    return screen


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_on_a_terminal_the_status_is_redrawn_and_an_interrupt_spares_the_job(shell, sdk, no_color, coloured):
    job = sdk.submit(project="vision", device_type="T4", devices_per_node=0, name="n", image="i", command="sleep inf")
    near, far = pty.openpty()
    variables = {"TERM": "xterm", "NO_COLOR": no_color}
    with shell.start("wait", job.id, variables=variables, stdout=far, stderr=far) as waiting:
        try:
            read_until(near, b"\x1b[2K", times=2)  # Erases the line.
            waiting.send_signal(signal.SIGINT)
            read_until(near, b"berth cancel")
            waiting.wait(30)
        finally:
            waiting.kill()
    assert (waiting.returncode, job.refresh().finished) == (130, False)
    job.cancel()
    shell.start("show", 999_999, variables=variables, stdout=far, stderr=far).wait()
    assert (b"\x1b[31m" in read_until(near, b"ls --all")) == coloured
    for end in (near, far):
        os.close(end)


def test_the_shell_completes_commands_and_device_types(shell):
    def offered(line):
        position = str(len(line.split()) - 1)
        return shell.run(_BERTH_COMPLETE="complete_bash", COMP_WORDS=line, COMP_CWORD=position).stdout.split()

    assert offered("berth log") == ["login", "logout", "logs"]
    assert offered("berth submit --type A1") == ["A10-shared", "A100"]


def test_a_model_names_a_type_and_a_sweep_fills_the_command(shell):
    options = ("submit", "-t", "a100", "--sweep", "LR=1,2", "--dry-run", "--json")
    job = json.loads(shell.run(*options, "--", "train", "--lr={LR}", "a {B} $LR", "$LR").stdout)["job"]
    assert (job["deviceType"], job["sweep"]) == ("A100", [{"LR": ["1", "2"]}])
    assert job["command"] == """train --lr="$LR" 'a {B} $LR' "$LR\""""


def test_a_script_is_asked_for_its_gpus_and_may_take_its_folder_along_by_default(shell):
    (shell.home / "job.sh").write_text("#SBATCH -C t4\nsrun python $SLURM_SUBMIT_DIR/train.py\n")
    (shell.home / "train.py").touch()
    assert "--devices, which may be 0" in shell.run("submit", "job.sh", code=2).stderr
    dry_run = ("submit", "job.sh", "-d", 0, "--dry-run")
    assert "train.py is in this folder" in shell.run(*dry_run).stderr
    job = json.loads(shell.run(*dry_run, "--json", "--run-on=each-node", BERTH_CODE=".").stdout)["job"]
    assert (job["code"], job["batch"]) == (".", {"system": "slurm", "runOn": "each-node"})
