"""Scripts as people write and save them."""

import pytest

from jobs.importing.device_types import OpenType
from jobs.importing.script import parse_script
from tests.batch.slurm_answers import SCRIPTS, load_answers
from tests.importing.helpers import problems_in, read, script, warning_codes

CLEAN = script("SBATCH", "--gres=gpu:2 ;; -J 训练")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r").encode(), id="CR"),
        pytest.param(CLEAN.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(f"\ufeff{CLEAN}", id="byte-order mark in text"),
        pytest.param(CLEAN.encode("gbk"), id="GBK"),
        pytest.param(CLEAN.encode("utf-16"), id="UTF-16"),
        pytest.param(CLEAN.encode("utf-16-le"), id="UTF-16 without a mark"),
        pytest.param(f"\n{CLEAN}", id="pasted after an empty line"),
    ],
)
def test_every_way_of_saving_the_file_gives_the_same_result(content):
    assert read(content) == read(CLEAN)


def test_the_script_is_the_command():
    assert read(CLEAN).job == {
        **{"name": "训练", "kind": "regular", "nodes": 1, "devicesPerNode": 2},
        **{"command": CLEAN, "batch": {"system": "slurm", "runOn": "each-node"}},
    }


def test_undecodable_text_does_no_harm_in_comments_and_is_refused_elsewhere():
    imported = read(script("SBATCH", "--gres=gpu:2 # \ufffd", "# \ufffd\npython train.py  # \ufffd"))
    assert (imported.job["devicesPerNode"], warning_codes(imported)) == (2, [(2, "unreadable_comment")])
    assert problems_in(script("SBATCH", "-J \ufffd", 'echo "# \ufffd"')) == [
        f"Line {line}: This text is not UTF-8. Save the file as UTF-8." for line in (2, 3)
    ]


def test_comments_and_blanks_do_not_end_the_header_and_a_command_does():
    imported = read("#!/bin/sh\n\n# a remark\n#SBATCH -N 2\nset -e\n#SBATCH -N 4\n")
    assert (imported.job["nodes"], warning_codes(imported)) == (2, [(6, "misplaced_directive")])


@pytest.mark.parametrize("line", ["##SBATCH -N 2", "# SBATCH -N 2", "##PBS -l nodes=2", "# PBS -l nodes=2"])
def test_a_directive_that_is_switched_off_is_passed_over(line):
    imported = read(f"{line}\nls")
    assert (imported.job["nodes"], warning_codes(imported)) == (1, [])


@pytest.mark.parametrize("line", ["  #SBATCH -N 2", "#sbatch -N 2", "#SBTACH -N 2", "#!PBS -l nodes=2"])
def test_what_only_looks_like_a_directive_is_pointed_out(line):
    imported = read(f"{line}\nls")
    assert (imported.job["nodes"], warning_codes(imported)) == (1, [(1, "misplaced_directive")])


def test_a_script_for_both_systems_must_agree_with_itself():
    imported = read("#PBS -l ngpus=2\n#SBATCH --gres=gpu:2\nls")
    assert (imported.job["batch"]["system"], warning_codes(imported)) == ("pbs", [(2, "ignored")])
    assert "Line 2: The #PBS and #SBATCH" in problems_in("#PBS -l ngpus=2\n#SBATCH --gres=gpu:4\nls")[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (" \n", "empty"),
        (b"#!/bin/sh\n\x7fELF\0", "Line 2: This is no text file"),
        ("#BSUB -n 4\nls", "another scheduler"),
        pytest.param("#" * 100_001, "over 100 kB", id="large"),
        pytest.param("#SBATCH -v\n" * 2001, "more than 2000 words", id="many directives"),
        pytest.param("#PBS -v " + "A=1," * 2001, "more than 2000 words", id="a long list"),
        ("#SBATCH -x n[1-999999999] -N 1-2", "fixed number"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(content, words):
    assert words in problems_in(content)[0]


def test_all_problems_are_reported_at_once():
    assert [problem[:6] for problem in problems_in(script("SBATCH", "-t x ;; -N y ;; -a z"))] == [
        "Line 2",
        "Line 3",
        "Line 4",
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("module load cuda/12.1", "It does nothing here"),
        ("cd x && ml purge", "It does nothing here"),
        ("conda activate torch", "must be in the image"),
        ("singularity exec x.sif python a.py", "already runs in a container"),
        ("srun singularity exec x.sif python a.py", "already runs in a container"),
        ("srun -n 2 --label apptainer run x.sif", "already runs in a container"),
        ("srun -l --container-image=x python a.py", "already runs in a container"),
        ("srun --mpi=pmix ./solver", "with mpirun"),
        ("scontrol update JobId=1 TimeLimit=5", "can only show"),
        ("sbatch next.sh", "berth command"),
        ("cp a ${SLURM_SCRATCH}/", "does not set SLURM_SCRATCH"),
    ],
)
def test_lines_that_count_on_the_old_cluster_are_told_what_to_write(line, words):
    warnings = read(script("SBATCH", "-N 2 --ntasks-per-node=4", line)).warnings
    assert [each.line for each in warnings if words in each.message] == [3]


def test_ordinary_lines_get_no_warning():
    body = '# module load x\nsrun python -m module --ml "$SLURM_JOB_ID"  # sbatch\nSLURM_X=1; echo $SLURM_X\nmpirun a'
    body += "\nscontrol show hostnames $SLURM_STEP_NODELIST; scontrol requeue $SLURM_JOB_ID"
    assert read(script("SBATCH", "--gres=gpu:1", body)).warnings == []


def test_a_script_in_another_language_is_not_read_as_shell_text():
    assert read("#!/usr/bin/env python3\n#SBATCH --gpus=1\nmodule = 3").warnings == []


def test_what_the_user_gives_beside_the_script_shapes_its_reading():
    def codes(directives, **overrides):
        return [each.code for each in read(script("SBATCH", directives, "mpirun a"), **overrides).warnings]

    assert codes("--gpus=1", nodes=2) == ["runs_on_first_node"]
    assert codes("--gpus=1", nodes=2, runOn="each-node") == ["runs_on_each_node", "unavailable_command"]
    assert codes("--gpus=1", nodes=2, framework="pytorch") == ["runs_on_each_node", "unavailable_command"]
    assert codes("-N 2 --gpus=2", nodes=1) == codes("-N 2 --gpus=2", framework="mpi") == []
    assert read(script("SBATCH", "--gpus=8"), deviceType="A10").job["nodes"] == 2


def test_several_nodes_each_run_the_body_and_the_import_says_so():
    (warning,) = read(script("PBS", "-N x ;; -l nodes=2:gpus=8")).warnings
    assert (warning.line, warning.code) == (3, "runs_on_each_node")


@pytest.mark.parametrize(
    ("body", "run_on"),
    [
        ("python a.py  # not srun", "each-node"),
        ("srun python a.py", "first-node"),
        ('LAUNCH="srun -l"; $LAUNCH torchrun a.py', "first-node"),
        ('address="$(srun -N1 -n1 hostname)"', "first-node"),
        ("time /usr/bin/mpirun.openmpi -np 16 a", "first-node"),
        ("for n in a b; do ssh -n -o A=b $n run; done", "first-node"),
        ("deepspeed \\\n  --hostfile hosts a.py", "first-node"),
        ("ssh me@files ls $HOME; ssh -N -R 80:a:80 $login", "each-node"),
        ('echo "launch with srun"; which mpirun; echo ssh -L 1:a:1 $USER@login; torchrun a.py', "each-node"),
    ],
)
def test_a_script_runs_once_if_it_starts_tasks_and_the_import_says_so(body, run_on):
    imported = read(script("SBATCH", "-N 2 --gres=gpu:8", body))
    assert imported.job["batch"]["runOn"] == run_on
    assert imported.warnings[0].code == f"runs_on_{run_on.replace('-', '_')}"


def test_a_script_without_a_gpu_count_gets_none_unless_its_type_has_no_gpus():
    imported = read(script("PBS", "-l select=1:system=alpha ;; -q gpu"))
    assert ("devicesPerNode" in imported.job, imported.warnings[0].code) == (False, "no_devices")
    assert read(script("SBATCH", "--gres=gpu:0")).job["devicesPerNode"] == 0
    types = {"vision": [OpenType("cpu", has_devices=False), OpenType("A100", max_per_node=8)]}
    assert parse_script(script("SBATCH", "-p cpu"), types).job["devicesPerNode"] == 0


@pytest.mark.parametrize(("body", "tasks"), [("python a.py", None), ("mpirun -np ${SLURM_NTASKS} a", 1)])
def test_a_script_that_reads_its_task_count_has_one(body, tasks):
    assert read(script("SBATCH", "--gres=gpu:4", body)).job["batch"].get("tasksPerNode") == tasks


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_scripts_size_is_the_one_that_slurm_gave_it(name):
    job = parse_script(SCRIPTS[name].read_text(), {"lab": [OpenType("T4", max_per_node=4)]}).job
    answer = load_answers()[name]
    assert (job["nodes"], job["devicesPerNode"]) == (answer["nodes"], answer["gpus"])
    assert job.get("cpu", str(answer["cpus"])) == str(answer["cpus"])  # Without a count, each has its own default.
    if name.startswith("size_"):
        assert job["batch"].get("tasksPerNode", 1) == int(answer["output"][0].split()[0])


def test_warnings_beyond_a_hundred_are_counted():
    warnings = read(script("SBATCH", "--gres=gpu:1", "module load x\n" * 150)).warnings
    assert (len(warnings), warnings[-1].message) == (101, "Further warnings from here on: 50.")
