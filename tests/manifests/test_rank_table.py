"""The wait for HCCL's rank table, in real processes."""

import json

import pytest

from jobs.manifests import ascend
from sandbox.chips import CONFIGURATION, format_chips
from tests.manifests.ascend import load_ascend, read_table
from tests.manifests.bench import Run

pytestmark = pytest.mark.slow

WAITING = "berth: Waiting for Ascend Operator to complete the HCCL rank table"
REPORT = """echo "$RANK_SIZE $ASCEND_VISIBLE_DEVICES $HCCL_CONNECT_TIMEOUT"
    test ! -L "$RANK_TABLE_FILE" && cat "$RANK_TABLE_FILE" """


def waiting(bench, nodes=2, **fields):
    load_ascend(bench.lab, nodes)
    job_id = bench.lab.start(8, nodes, deviceType="NPU", command=REPORT, **fields)
    run = Run(bench, bench.lab.volcano_jobs()[job_id])
    return run.until(lambda: all(WAITING in log for log in run.logs()))


def mount(run, text):
    """Writes the table behind a symbolic link, as the kubelet does."""
    for name in run.names:
        folder = run.bench.runtime.folder / name / "rings"
        (folder / "..data").write_text(text)
        if not (folder / "hccl.json").is_symlink():
            (folder / "hccl.json").symlink_to("..data")


@pytest.mark.parametrize(("framework", "indent"), [("mindspore", None), ("torch-npu", None), ("pytorch", 2)])
def test_the_command_starts_with_a_table_in_the_order_of_its_nodes(bench, framework, indent):
    run = waiting(bench, 3, framework=framework, env={"HCCL_CONNECT_TIMEOUT": "300"})
    text = read_table(bench.api, run.manifest)["data"]["hccl.json"]
    mount(run, json.dumps(json.loads(text), indent=indent) if indent else text)
    assert run.finish().phase == "Completed"
    addresses = [json.loads(pod["metadata"]["annotations"][CONFIGURATION])["server_id"] for pod in run.pods()]
    for log in run.logs():
        *_, done, variables, table = log.splitlines()
        assert (done, variables) == ("berth: The HCCL rank table is complete.", f"24 {format_chips(range(8))} 300")
        servers = json.loads(table)["server_list"]
        assert [server["server_id"] for server in servers] == addresses
        assert [int(chip["rank_id"]) for server in servers for chip in server["device"]] == list(range(24))


def test_the_wait_ends_and_says_what_to_do(bench, monkeypatch):
    monkeypatch.setattr(ascend, "WAIT_SECONDS", 2)
    load_ascend(bench.lab)
    bench.lab.runtime.start = start_with_an_empty_table(bench.runtime)
    job_id = bench.lab.submit(8, 2, deviceType="NPU", command="echo began")
    bench.lab.run_until(job_id, "failed")
    logs = "".join(process.text for process in bench.runtime.processes.values())
    assert "not complete after 2 seconds. Does the cluster run Ascend Operator? To run without a table" in logs
    assert "began" not in logs


def start_with_an_empty_table(runtime):
    def start(launch):
        folder = runtime.folder / launch.pod["metadata"]["name"] / "rings"
        folder.mkdir(parents=True)
        (folder / "hccl.json").write_text('{"status":"initializing"}')
        return runtime.start(launch)

    return start


def test_a_table_of_other_chips_is_refused(bench):
    run = waiting(bench, framework="torch-npu")
    mount(run, '{"status":"completed","server_list":[]}')
    assert run.finish().phase == "Failed"
    assert "does not list this job's 16 chips" in "".join(run.logs())


def test_a_waiting_job_can_be_stopped(bench):
    run = waiting(bench)
    run.process().stop()
    assert run.until(run.process().outcome).exit_code() == 143
