"""A job on several nodes gets the framework of the launcher that its command calls."""

import pytest

from jobs.spec.commands import choose_framework
from tests.support.cluster_objects import node


@pytest.mark.parametrize(
    ("command", "framework"),
    [
        ("torchrun train.py", "pytorch"),
        ("cd src && A=1 /opt/bin/torchrun --nproc-per-node 8 train.py", "pytorch"),
        ("python -m torch.distributed.launch train.py", "pytorch"),
        ("uv run accelerate launch train.py --deepspeed ds.json", "pytorch"),
        ("pip install deepspeed && torchrun train.py", "pytorch"),
        ("pip install \\\n deepspeed \\\n peft\ntorchrun t.py", "pytorch"),
        ("cat <<END\nit's\ndeepspeed\nEND\nmpirun -V; python3 -u -mtorch.distributed.run t.py", "pytorch"),
        ("if [ $BERTH_NODE_RANK = 0 ]; then prepare; fi\naccelerate \\\n launch t.py", "pytorch"),
        ('LAUNCHER="torchrun --node_rank $RANK"; $LAUNCHER t.py', "pytorch"),
        ("torchrun --standalone t.py", "plain"),
        ("which torchrun; stdbuf -oL mpiexec.hydra a", "mpi"),
        ('python t.py --launcher torchrun --arg "a;mpirun b"', None),
        ("deepspeed train.py", "mpi"),
        ("bash -c 'mpirun python train.py'", "mpi"),
        ("A=1 B=2 $MPI_HOME/bin/mpiexec -n 16 a", "mpi"),
        ("conda run -n ml horovodrun -np 16 python train.py", "mpi"),
        ("python train.py --strategy deepspeed --log torchrun.log  # torchrun", None),
        ("mpirun --version; python train.py", None),
        ("srun torchrun train.py", None),
        ("torchrun --node-rank $BERTH_NODE_RANK train.py", None),
        ("deepspeed --no_ssh train.py", None),
    ],
)
def test_a_launcher_is_told_from_a_word_that_only_looks_like_one(command, framework):
    found = choose_framework(command, nodes=2, batch=None)
    assert (found and found.framework) == framework


def test_the_choice_is_stored_and_told_and_a_named_framework_or_one_node_prevents_it(lab):
    lab.load(node("a"), node("b"), rule="flexible")

    def submitted(nodes, **fields):
        job = lab.job(lab.submit(1, nodes, command="torchrun train.py", **fields))
        return job["framework"], [note["code"] for note in job["forecast"]["notes"] if "framework" in note["code"]]

    assert submitted(2) == ("pytorch", ["framework_chosen"])
    assert submitted(2, framework="plain") == submitted(1) == ("plain", [])
    clones = [lab.post(f"/jobs/{job['id']}/clone", {"nodes": 2}).json() for job in lab.get("/jobs").json()["results"]]
    assert [clone["framework"] for clone in clones] == ["pytorch", "plain", "pytorch"]
    assert lab.post(f"/jobs/{clones[0]['id']}/clone", {"command": "mpirun a"}).json()["framework"] == "mpi"


@pytest.mark.parametrize(
    ("batch", "framework"), [({"runOn": "each-node"}, "pytorch"), ({"runOn": "first-node"}, None), ({}, None)]
)
def test_only_a_script_that_was_found_to_run_on_each_node_gets_one(batch, framework):
    found = choose_framework("torchrun t.py", nodes=2, batch={"system": "slurm", **batch})
    assert (found and found.framework) == framework


def test_parts_of_several_whole_nodes_are_refused_with_what_to_ask_for(lab):
    lab.load(node("a"), node("b"))
    (refusal,) = lab.forecast(4, 2)["reasons"]
    assert "Ask for 1 × 8 instead" in refusal["message"]
    assert "an administrator can choose the rule flexible" in refusal["message"]
