from functools import partial

import pytest

from tests.importing.helpers import job_size, problems_in, read, script, warning_codes

pbs = partial(script, "PBS")
BATCH = {"system": "pbs", "runOn": "each-node"}


@pytest.mark.parametrize(
    ("directives", "size"),
    [
        ("-l select=1:ncpus=8:ngpus=2:mem=64gb", (1, 2, "8", "64Gi")),
        ("-l select=2:ncpus=8:ngpus=4:mem=256GB ;; -l place=scatter", (2, 4, "8", "256Gi")),
        ("-l select=4:ncpus=8:ngpus=1:mem=8G ;; -l place=pack", (1, 4, "32", "32Gi")),
        ("-l select=1:ngpus=4+2:ngpus=4,place=scatter", (3, 4, None, None)),
        ("-l select=ngpus=1", (1, 1, None, None)),
        ("-l nodes=2:ppn=8:gpus=2", (2, 2, "8", None)),
        ("-l nodect=4", (4, 0, None, None)),
        ("-lnodes=2", (2, 0, None, None)),
        ("-l nodes=2:ppn=8 ;; -l mem=64gb", (2, 0, "8", "32Gi")),
        ("-l nodes=1:ppn=4,pmem=62GB", (1, 0, "4", "248Gi")),
        ("-l ncpus=48 ;; -l ngpus=4 ;; -l mem=1.5gb", (1, 4, "48", "1536Mi")),
        ("-l walltime=4:0:0, select=1:ngpus=8.0", (1, 8, None, None)),
        ("-l mem=17179869184", (1, 0, None, "16Gi")),
        ("-l mem=1gw", (1, 0, None, "8Gi")),
        ("-l select=1:ncpus=8:\\\nngpus=2", (1, 2, "8", None)),
    ],
)
def test_sizes_are_worked_out_for_one_node(directives, size):
    imported = read(pbs(directives))
    assert (job_size(imported.job), warning_codes(imported)) == (size, [])


def test_job_totals_beyond_one_node_are_spread_where_the_type_is_known():
    imported = read(pbs("-q a10 ;; -l ngpus=20 ;; -l ncpus=240 ;; -l mem=1000gb"))
    assert (job_size(imported.job), warning_codes(imported)) == ((5, 4, "48", "200Gi"), [(3, "adapted")])


@pytest.mark.parametrize(
    ("directives", "field", "value"),
    [
        ("-l walltime=600", "timeLimitSeconds", 600),
        ("-l walltime=10:30", "timeLimitSeconds", 630),
        ("-l walltime=00:00:60", "timeLimitSeconds", 60),
        ("-l walltime=720:00:00", "timeLimitSeconds", 720 * 3600),
        ("-l walltime=2:01:00:00", "timeLimitSeconds", 49 * 3600),
        ("-N 4", "name", "4"),
        ("-A vision", "project", "vision"),
        ("-P speech", "project", "speech"),
        ("-q A100@server", "deviceType", "A100"),
        ("-l select=1:ngpus=1:gpu_model=a100", "deviceType", "A100"),
        ("-l nodes=1:gpus=1:a10", "deviceType", "A10"),
        ("-J 0-7:2", "arrayIndices", "0-7:2"),
        ("-t 0-10%3", "arrayMaxRunning", 3),
        ("-J 0-7 -W max_run_subjobs=2", "arrayMaxRunning", 2),
        ("-p -5", "priority", -5),
        ("-W depend=afterok:123.pbs", "dependencies", [{"job": 123, "after": "success"}]),
        ("-W depend=afteranyarray:7[].pbs", "dependencies", [{"job": 7, "after": "any"}]),
        ("""-v A=b ;; -v "C='d,e', F=" """, "env", {"A": "b", "C": "d,e", "F": ""}),
        ("-l nodes=2:ppn=8", "batch", {**BATCH, "tasksPerNode": 8}),
        ("-l ncpus=6:ngpus=2", "devicesPerNode", 2),
        ("-l walltime=1:00:00:ncpus=6", "cpu", "6"),
        ("-l mem=4gb:nodes=1:ppn=3", "cpu", "3"),
        ("-l select=1:ncpus=8:mpiprocs=2:ompthreads=4", "env", {"OMP_NUM_THREADS": "4"}),
        ("-l select=1:ngpus=1:host=n7", "nodeSelector", {"kubernetes.io/hostname": "n7"}),
        ("-l vnode=n7", "nodeSelector", {"kubernetes.io/hostname": "n7"}),
        ("-m bae", "emailOn", ["start", "failure", "end"]),
        ("-r y", "requeue", True),
        ("-o host:logs/ -j oe", "batch", {**BATCH, "output": "logs/%x.o%j"}),
        ("-o $PBS_JOBID.100%", "batch", {**BATCH, "output": "%j.100%%", "error": "%x.e%j"}),
        ("-l select=1:ncpus=8:mpiprocs=2", "batch", {**BATCH, "tasksPerNode": 2}),
    ],
)
def test_other_directives_become_fields(directives, field, value):
    imported = read(pbs(directives))
    assert (imported.job[field], warning_codes(imported)) == (value, [])


@pytest.mark.parametrize(
    ("directive", "words"),
    [
        ("-o $HOME/log", "placeholder"),
        ("-M", "Notifications"),
        ("-V", "not copied"),
        ("-v HOME", "not copied"),
        ("-l jobfs=5GB", "does not know it"),
        ("-l select=1:host=a+1:host=b", "Berth chooses the nodes"),
        ("-l select=1:gpumem=32gb", "does not know it"),
        ("-l nodes=1:ppn=4:gpu", "names none"),
        ("-l wd", "does not know it"),
        ("-l vmem=32gb", "real memory"),
        ("-l nodes=1:gpus=1:exclusive_process", "exclusive_process"),
        ("-l select=2:ngpus=1", "place=pack"),
        ("-l place=scatter:excl", "others may use"),
        ("-W depend=before:12", "afterok"),
        ("-W group_list=lab", "nothing like it"),
        ("-S /bin/zsh", "its own #! line"),
        ("-N <name>", "placeholder"),
    ],
)
def test_what_cannot_be_honoured_is_reported_with_its_line(directive, words):
    warnings = read(pbs(f"-r n ;; {directive}")).warnings
    assert [each.line for each in warnings if words in each.message] == [3]


def test_the_shell_that_is_named_runs_a_script_without_a_first_line():
    assert read("#PBS -S /bin/zsh\nls\n").job["command"] == "#!/bin/zsh\n#PBS -S /bin/zsh\nls\n"


@pytest.mark.parametrize(
    ("directives", "words"),
    [
        ("-l select=1:ngpus=2 ;; -l nodes=2", "contradicts"),
        ("-l select=1:ngpus=2 ;; -l ngpus=4", "contradicts"),
        ("-l nodes=2 ;; -l ngpus=3", "do not divide"),
        ("-N x ;; -l select=1:ngpus=2+1:ngpus=4", "all alike"),
        ("-N x ;; -l select=<nnodes>:ngpus=4", "placeholder"),
        ("-N x ;; -l nodes=", "Write it as"),
        ("-N x ;; -l select=1:ngpsu=4", "Did you mean ngpus?"),
        ("-N x ;; -l select=1:mem=16gb:walltime=01:00:00", "Put a comma"),
        ("-N x ;; -W x=GRES:gpu@2", "Write it as"),
        ("-N x ;; -l select=1:mpiprocs=0", "at least 1."),
        ("-N x ;; -l mem=64", "64 bytes. Add a unit"),
        ("-N x ;; -l ngpus=20", "number of nodes"),
        ("-N x ;; -l nodes=1 ppn=8", "no option"),
        ("-N x ;; -l waltime=1:00:00", "Did you mean walltime?"),
        ("-N x ;; -t 1:00:00", "indices"),
    ],
)
def test_a_size_that_is_wrong_or_unclear_is_refused(directives, words):
    (problem,) = problems_in(pbs(directives))
    assert problem.startswith("Line 3: ")
    assert words in problem
