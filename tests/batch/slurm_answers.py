"""What a real Slurm did with each script in scripts/, on two nodes with 4 GPUs each.

    python -m tests.batch.slurm_answers [NAME...]

This records the answers anew. It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and openmpi-bin.
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import wait_for
from benchmarks.slurm import controller, daemon, run_isolated

SCRIPTS = {path.stem: path for path in sorted(Path(__file__).with_name("scripts").glob("*.sh"))}
ANSWERS_FILE = Path(__file__).with_name("slurm_answers.json")
NODES = ("node0", "node1")


def load_answers():
    return json.loads(ANSWERS_FILE.read_text())


def run_under_slurm(*scripts):
    """Returns the answer for each script's file, by its name."""
    return json.loads(run_isolated("tests.batch.slurm_answers", "--isolated", *map(str, scripts)))


def _record(scripts):
    with tempfile.TemporaryDirectory(prefix="berth-slurm-") as name, ExitStack() as stack:
        folder = Path(name)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/tty[0-3]\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()} {' '.join(NODES)}\n")
        subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
        hardware = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:4"
        settings = {
            "SelectTypeParameters": "CR_Core",
            "ProctrackType": "proctrack/pgid",
            "TaskPlugin": "task/none",
            "SlurmdParameters": "config_overrides",
            "SlurmdSpoolDir": folder / "%n",
            "SlurmdPidFile": folder / "%n.pid",
            "SchedulerParameters": "batch_sched_delay=0",
            "NodeName": f"node[0-1] NodeAddr=127.0.0.1,127.0.0.1 Port=17000-17001 {hardware}",
            "PartitionName": "gpu Nodes=ALL Default=YES",
        }
        stack.enter_context(controller(folder, settings))
        for node in NODES:
            (folder / node).mkdir()
            command = ["unshare", "--uts", "sh", "-c", f"hostname {node} && exec slurmd -D -N {node}"]
            stack.enter_context(daemon(command, folder, lambda node=node: "State=IDLE " in _show("node", node)))
        return {script.stem: _run_script(script, folder / script.stem) for script in scripts}


def _run_script(script, folder):
    folder.mkdir()
    command = ["env", "OMPI_MCA_oob_tcp_if_include=lo", "sbatch", "--parsable", "--output=.log", script]
    job = subprocess.check_output(command, cwd=folder, text=True).strip()
    wait_for(lambda: re.search("JobState=(COMPLETED|FAILED)", _show("job", job)), script.name, seconds=120)
    facts = dict(re.findall(r"(\w+)=(\S*)", shown := _show("job", job)))
    nodes = int(facts["NumNodes"])
    return {
        "nodes": nodes,
        "gpus": int(re.search(r"GRES=gpu:([0-9]+)", shown)[1]) // nodes,
        "cpus": -(-int(facts["NumCPUs"]) // nodes),
        "exitCode": int(facts["ExitCode"].partition(":")[0]),
        "output": (folder / ".log").read_text().splitlines(),
    }


def _show(kind, name):
    return subprocess.run(["scontrol", "--details", "show", kind, name], capture_output=True, text=True).stdout


if __name__ == "__main__":
    if sys.argv[1:2] == ["--isolated"]:
        print(json.dumps(_record(map(Path, sys.argv[2:]))))
    else:
        answers = load_answers() if sys.argv[1:] else {}
        answers |= run_under_slurm(*(SCRIPTS[name] for name in sys.argv[1:] or SCRIPTS))
        ANSWERS_FILE.write_text(json.dumps({name: answers[name] for name in SCRIPTS}, indent=1) + "\n")
