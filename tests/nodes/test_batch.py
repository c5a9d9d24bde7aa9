"""PBS and Slurm scripts on real nodes. tests/batch/slurm_answers.py has what the same scripts did under Slurm."""

from pathlib import Path

import pytest

from tests.batch.groups import join_scripts, with_slurms_names
from tests.batch.slurm_answers import SCRIPTS
from tests.nodes.site import ended, log, output, until, whole_log

pytestmark = pytest.mark.nodes

TWO_NODES = "#SBATCH -N 2 --ntasks-per-node=1 --gres=gpu:1"


@pytest.fixture(scope="module")
def image(shared_site):
    """Its /bin/sh is dash, as in Debian's and Ubuntu's images, and it has no ssh."""
    trees = [*Path("/usr/lib").glob("*/openmpi/lib/openmpi3"), *Path("/usr/lib").glob("*/pmix2/lib/pmix")]
    trees += ["/usr/share/openmpi", "/etc/openmpi"]
    return shared_site.registry.add("batch", programs=["bash", "sh", "mpirun", "orted"], trees=trees)


def submit(site, script, *, user="ada", **fields):
    small = {"cpu": "100m", "memory": "256Mi", "volumes": [], "workingDirectory": "/tmp", "image": "lab.test/busybox:1"}
    job = {"name": "test", **site.clients[user].read_script(script).job, **small}
    return site.clients[user].submit(job, project="vision", device_type="T4", **fields)


def lines(job):
    return with_slurms_names(whole_log(ended(job, 300)), [r"job-[\w-]+-master-0", r"job-[\w-]+-worker-0"])


@pytest.mark.mpi
def test_scripts_print_and_exit_as_they_did_under_slurm(site, image):
    # The test nodes lack the CPUs that one script prints, and the sizes are tested with the import.
    names = [name for name in SCRIPTS if name != "cpus_per_task" and not name.startswith("size_")]
    jobs = [
        (submit(site, script, image=image, user=("ada", "bo")[number % 2]), expected)
        for number, (script, expected) in enumerate(join_scripts(names).items())
    ]
    assert [line for job, _ in jobs for line in lines(job)] == [line for _, expected in jobs for line in expected]


@pytest.mark.mpi
def test_a_pbs_script_reaches_its_nodes_with_pbsdsh_mpirun_and_ssh(site, image):
    script = """#!/bin/bash
#PBS -l select=2:ncpus=2:ngpus=2:mpiprocs=2
export SHOWN=yes
cat $PBS_NODEFILE $PBS_GPUFILE | xargs
pbsdsh -- sh -c 'echo $PBS_VNODENUM $PBS_NODENUM $(hostname) $SHOWN' | sort
pbsdsh -u sh -c 'hostname | tee $BERTH_OUTPUT_DIR/$PBS_NODENUM' | sort | xargs
pbsdsh -n 3 hostname
pbsdsh -s -c 3 hostname | xargs
mpirun -np 4 -hostfile $PBS_NODEFILE sh -c 'echo $OMPI_COMM_WORLD_RANK $(hostname)' | sort | xargs
mpirun hostname | sort | xargs
for node in $(uniq $PBS_NODEFILE); do ssh -o StrictHostKeyChecking=no -n $node 'echo $BERTH_NODE_RANK'; done
echo 'hostname; exit 3' | ssh $USER@$node
echo $?
ssh elsewhere true 2>/dev/null
echo $?
"""
    job = submit(site, script, image=image, run_as_user=1000)
    assert lines(job) == [
        "node0 node0 node1 node1 node0-gpu0 node0-gpu1 node1-gpu0 node1-gpu1",
        *("0 0 node0 yes", "1 0 node0 yes", "2 1 node1 yes", "3 1 node1 yes"),
        *("node0 node1", "node1", "node0 node0 node1", "0 node0 1 node0 2 node1 3 node1", "node0 node0 node1 node1"),
        *("0", "1", "node1", "3", "255"),
    ]
    assert (job.state, job.raw["results"]["files"], job.raw["results"]["problems"]) == ("succeeded", 2, [])


@pytest.mark.long
def test_steps_need_only_a_shell_and_go_on_while_berth_is_down(site):
    bare = site.registry.add("only-a-shell", applets=["sh"])
    script = f"""#!/bin/sh
{TWO_NODES} -o %x-%j.out
echo began
until [ -e /data/go ]; do :; $BERTH_TOOLS/busybox sleep 0.2; done
srun -l sh -c 'echo $SLURM_PROCID >/data/$SLURM_PROCID; echo ran >$BERTH_OUTPUT_DIR/$SLURM_PROCID'
"""
    job = submit(site, script, image=bare, volumes=["data"])
    until(job, lambda job: "began" in log(job))
    site.kill()
    try:
        (site.volumes / "data/go").touch()
        site.cluster.plane.wait_until(lambda: all((site.volumes / f"data/{n}").exists() for n in "01"), "the tasks")
    finally:
        site.serve()
        site.await_answer()
    assert output(job) == "began\n"
    assert (site.volumes / f"data/berth-jobs/{job.id}/test-{job.id}.out").read_text() == "began\n"


def test_a_node_runs_nothing_for_a_caller_without_the_jobs_secret(site):
    script = f"""#!/bin/sh
{TWO_NODES}
last=$(scontrol show hostnames | tail -n 1)
for token in '' wrong; do printf '%s\\ntouch /tmp/entered\\n' "$token" | nc $last 6818; done 2>/dev/null
srun -N1 -n1 -w $last ls /tmp/entered 2>/dev/null || echo kept out
"""
    assert output(submit(site, script)) == "kept out\n"


def test_a_script_on_each_node_can_tell_whether_it_is_the_first(site):
    script = f'#!/bin/sh\n{TWO_NODES}\n[ "$(scontrol show hostnames | head -n 1)" = "$(hostname)" ]\necho $?'
    job = submit(site, script)
    assert [output(job, worker) for worker in (0, 1)] == ["0\n", "1\n"]


def test_a_cancel_lets_the_tasks_save_and_keeps_their_last_words(site):
    task = (
        'trap "echo saving; sleep 1; echo saving; sleep 1; echo saved; exit" TERM; echo up; while :; do sleep 0.2; done'
    )
    job = submit(site, f"#!/bin/sh\n{TWO_NODES} -o log\nsrun -l sh -c '{task}' 2>/dev/null | cat", run_as_user=4321)
    until(job, lambda job: log(job).count("up") == 2).cancel()
    # The stop ends the cat too, which loses what was on its way there.
    assert sorted(line for line in lines(job) if "saved" in line) == ["0: saved", "1: saved"]


@pytest.mark.long
def test_a_task_requeues_its_job_after_the_signal_and_every_nodes_files_come_back(site, tmp_path):
    task = """
cd $BERTH_OUTPUT_DIR
[ $SLURM_RESTART_COUNT = 0 ] || exec cat checkpoint-$((1 - SLURM_PROCID))
save() {
  echo saved by $SLURM_PROCID >>checkpoint-$SLURM_PROCID
  sleep 2
  [ $SLURM_PROCID = 0 ] || scontrol requeue $SLURM_JOB_ID
}
trap save USR1
while :; do sleep 0.2; done"""
    job = submit(site, f"#!/bin/sh\n{TWO_NODES} --signal=USR1@600\nsrun sh -c '{task}' | sort", time_limit_seconds=20)
    assert output(job) == "saved by 0\nsaved by 1\n"
    assert [[why["code"] for why in attempt.raw["reasons"]] for attempt in job.attempts] == [["requeued_itself"], []]
