from functools import partial

import pytest

from tests.importing.helpers import job_size, problems_in, read, script, warning_codes

slurm = partial(script, "SBATCH")
BATCH = {"system": "slurm", "runOn": "each-node"}


@pytest.mark.parametrize(
    ("directives", "size"),
    [
        ("--gres=gpu:2", (1, 2, None, None)),
        ("--gres gpu:a100:4 ;; -N 2", (2, 4, None, None)),
        ("--gres=gpu", (1, 1, None, None)),
        ("--gres=gpu:a100", (1, 1, None, None)),
        ("--gpus-per-node=a100:1 ;; --nodes 4", (4, 1, None, None)),
        ("--gpus=7", (1, 7, None, None)),
        ("-G 16 -N2", (2, 8, None, None)),
        ("--gpus=16 ;; --gpus-per-node=4", (4, 4, None, None)),
        ("--gpus-per-task=1 ;; --ntasks 4", (1, 4, "4", None)),
        ("--gpus-per-task=2 ;; -N 2 ;; --ntasks-per-node=2 ;; -c 10", (2, 4, "20", None)),
        ("-n 16 ;; --ntasks-per-node=8 ;; --gres=gpu:8", (2, 8, "8", None)),
        ("-N 2 ;; -n 4 ;; --ntasks-per-node=4 ;; --cpus-per-task=4", (2, 0, "8", None)),
        ("--tasks=1 ;; --cpus-per-gpu=8 ;; --gres=gpu:2 ;; --mem-per-gpu=20g", (1, 2, "16", "40Gi")),
        ("-c 4 ;; --mem-per-cpu=2gb", (1, 0, "4", "8Gi")),
        ("--mem=16G # note", (1, 0, None, "16Gi")),
        ("--mem=20GB", (1, 0, None, "20Gi")),
        ("--mem=1.5G", (1, 0, None, "1536Mi")),
        ("--mem 8000", (1, 0, None, "8000Mi")),
        ("--gres=gpu:8.0\t--nodes=2-2", (2, 8, None, None)),
        ("--mem-per-cpu=4G", (1, 0, "1", "4Gi")),
        ("--gpus=8 --gpus-per-task=1 --ntasks-per-node=4", (2, 4, "4", None)),
        ("--gres=gpu:4 --gpus-per-task=1", (1, 4, "4", None)),
        ("--cpus-per-t=3", (1, 0, "3", None)),
    ],
)
def test_sizes_are_worked_out_for_one_node(directives, size):
    imported = read(slurm(directives))
    assert (job_size(imported.job), warning_codes(imported)) == (size, [])


@pytest.mark.parametrize(
    ("directives", "field", "value"),
    [
        ("-t 10", "timeLimitSeconds", 600),
        ("-t 10:30", "timeLimitSeconds", 630),
        ("--time=48:0:00", "timeLimitSeconds", 48 * 3600),
        ("--time=7-00:00:00", "timeLimitSeconds", 7 * 86400),
        ("--time=1-0", "timeLimitSeconds", 86400),
        ("--time=1-2:30", "timeLimitSeconds", 86400 + 9000),
        ('-J "my run"', "name", "my run"),
        ("--job-name='x' # it's mine", "name", "x"),
        ("-A Vision", "project", "vision"),
        ("-p speech", "project", "speech"),
        ("-p gpu-a100", "deviceType", "A100"),
        ("-C rtx2080ti", "deviceType", "nvidia_gpu_amd64_GTX2080TI"),
        ("--gres=gpu:a10:1", "deviceType", "A10"),
        ("--gres=gpu:v100:1 ;; -C 32gb", "deviceType", "Tesla-V100-32GB"),
        ("--array 28-42", "arrayIndices", "28-42"),
        ("--array=[0-4]%2", "arrayMaxRunning", 2),
        ("-a 1,3,10-20:5", "arrayIndices", "1,3,10-20:5"),
        ("--priority=5", "priority", 5),
        ("--nice=20", "priority", -20),
        ("--exclude=n[08-10],x", "avoidNodes", ["n08", "n09", "n10", "x"]),
        ("-w n1", "nodeSelector", {"kubernetes.io/hostname": "n1"}),
        ("--export=NONE,A=b,C=d=e", "env", {"A": "b", "C": "d=e"}),
        ("-D /work", "workingDirectory", "/work"),
        ("--container-image='nvcr.io#nvidia/pytorch:24.01'", "image", "nvcr.io/nvidia/pytorch:24.01"),
        ("--container-image=nvcr.io#nvidia/pytorch # x", "image", "nvcr.io/nvidia/pytorch"),
        ("--dependency=123", "dependencies", [{"job": 123, "after": "any"}]),
        ("--ntasks-per-node=4", "batch", {**BATCH, "tasksPerNode": 4}),
        ("-o logs/%x_%j.out -e %j.err", "batch", {**BATCH, "output": "logs/%x_%j.out", "error": "%j.err"}),
        ("--signal=B:USR1", "batch", {**BATCH, "signalScriptOnly": True}),
        ("--sockets-per-node=2 --ntasks-per-socket=3", "batch", {**BATCH, "tasksPerNode": 6}),
        ("--mail-type=begin,FAIL", "emailOn", ["start", "failure"]),
        ("--mail-type=BEGIN ;; --mail-type=END", "emailOn", ["start", "end"]),
        ("--mail-type=NONE", "emailOn", ["never"]),
        ("--requeue", "requeue", True),
        ("--gpus-per-task=2 -m cyclic", "env", {"SLURM_GPUS_PER_TASK": "2", "SLURM_DISTRIBUTION": "cyclic"}),
        ("-n 2 --tres-per-task=cpu=4,gres/gpu=3", "devicesPerNode", 6),
        ("-n 2 --tres-per-task=cpu=4,gres/gpu=3", "cpu", "8"),
        ("--exclusive --gres=gpu:a100:8", "devicesPerNode", 8),
        (
            "-d afterok:1:2,afternotok:3",
            "dependencies",
            [{"job": 1, "after": "success"}, {"job": 2, "after": "success"}, {"job": 3, "after": "failure"}],
        ),
    ],
)
def test_other_directives_become_fields(directives, field, value):
    imported = read(slurm(directives))
    assert (imported.job[field], warning_codes(imported)) == (value, [])


@pytest.mark.parametrize(
    ("directive", "words", "left_out"),
    [
        ("-n 2 --ntasks-per-socket=1", "by socket", None),
        ("-N 2 --exclusive -C a100", "all 8 devices", "cpu"),
        ("--exclusive", "others may use", "devicesPerNode"),
        ("-N 2 -w n1", "Berth chooses the nodes", "nodeSelector"),
        ("--mem=16G#note", "begins a comment", None),
        ("--gres=gpu:tesla", "called tesla", "deviceType"),
        ("--gres=gpu:1,gpumem:20g", "gpumem", None),
        ("-p amd64", "fits neither", "deviceType"),
        ("--mail-user=a@example.com", "Notifications", None),
        ("--mail-type=TIME_LIMIT_80", "nothing like it", "emailOn"),
        ("--dependency=singleton", "afterok", "dependencies"),
        ("--dependency=afterok:1?afterok:2", "any one of them", "dependencies"),
        ("--dependency=afterok:12_3", "ids of Berth's jobs", "dependencies"),
        ("--export=ALL", "not copied", "env"),
        ("--export=BERTH_JOB_ID=1", "set by Berth", "env"),
        ("--mem=0", "default memory", "memory"),
        ("-t 0", "default time limit", "timeLimitSeconds"),
        ("-p gpu", "fits neither", "deviceType"),
        ("-A physics", "vision, speech", "project"),
        ("--gres=gpu:h100:1 -p a100", "called h100", "deviceType"),
        ("-C 'a100|a10'", "nodeSelector", "deviceType"),
        ("--gres=gpu:1,lscratch:10", "lscratch", None),
        ("--exclusive --gres=gpu:4", "others may use", None),
        ("--job-name=<name>", "placeholder", "name"),
        ("--signal=KILL@60", "Write one of USR1", "signal"),
        ("--job-name=my run", "in quotes", None),
        ("--partiton=a100", "Did you mean --partition?", "deviceType"),
        ("--mem=8G --mem=16G", "sets it again", None),
        ("-N 2 -n 5", "sized for 3 tasks", None),
        ("--gpus=a100:16", "2 nodes of 8", None),
    ],
)
def test_what_cannot_be_honoured_is_reported_with_its_line(directive, words, left_out):
    imported = read(slurm(f"--no-requeue ;; {directive}"))
    assert [each.line for each in imported.warnings if words in each.message] == [3]
    assert left_out not in imported.job


@pytest.mark.parametrize(
    ("value", "expected"), [("B:SIGUSR1@90", ("USR1", 90)), ("12", ("USR2", 60)), ("RB:term@0", ("TERM", 1))]
)
def test_a_signal_before_the_limit_is_kept(value, expected):
    job = read(slurm(f"--signal={value}")).job
    assert (job["signal"], job["signalBeforeSeconds"]) == expected


def test_a_model_that_fits_several_types_is_left_to_the_user():
    imported = read(slurm("--gres=gpu:v100:1"))
    assert "deviceType" not in imported.job
    assert "Tesla-V100-16GB, Tesla-V100-32GB" in imported.warnings[0].message


@pytest.mark.parametrize(
    ("directives", "words"),
    [
        ("-N 2 ;; --gpus=7", "7 do not divide among 2"),
        ("-J x ;; --nodes=2-4", "fixed number"),
        ("-J x ;; -N <nnodes>", "placeholder"),
        ("-J x ;; --gres=gpu:$N", "placeholder"),
        ("-J x ;; --nodes", "whole number"),
        ("-J x ;; --gres=gpu:2x", "whole number"),
        ("-J x ;; --gres=gup:2", "gpu:MODEL:2"),
        ("-J x ;; -mem=16G", "Did you mean --mem?"),
        ("-N 1 ;; -J run#1 --gres=gpu:4", "begins a comment"),
        ("-J x ;; --gres=gpus:2", "gpu:MODEL:2"),
        ("-J x ;; --gres=gpu:a100:1,gpu:a10:1", "one type"),
        ("-J x ;; --gpus=12", "number of nodes"),
        ("-J x ;; --gpu-per-node=4", "Did you mean --gpus-per-node?"),
        ("-J x ;; \u2013gres=gpu:4", "typographic dash"),
        ("-J x ;; --mem=16 G", "no option"),
        ("-J x ;; nodes=2", "no option"),
        ("-J x ;; --mem=lots", "amount of memory"),
        ("-J x ;; --time=12h", "Write minutes"),
        ("-J x ;; --array=0-99999", "at most 2000"),
        ("-J x ;; hetjob", "all alike"),
        ("-J x ;; --gpus-per-socket=2", "Add --sockets-per-node"),
        ("-J x ;; --comment='open", "quote is not closed"),
        ("-J x ;; --mem-per-gpu=8G", "no GPUs"),
        ("--gres=gpu:2 ;; --gpus-per-node=4", "contradicts --gres=gpu:2 in line 2"),
        ("--mem=8G ;; --mem-per-cpu=1G", "contradicts"),
        ("-c 2 --gres=gpu:1 ;; --cpus-per-gpu=4", "contradicts"),
        ("-N 4 ;; -n 2", "fewer tasks"),
    ],
)
def test_a_size_that_is_wrong_or_unclear_is_refused(directives, words):
    (problem,) = problems_in(slurm(directives))
    assert problem.startswith("Line 3: ")
    assert words in problem
