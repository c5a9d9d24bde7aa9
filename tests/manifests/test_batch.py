"""PBS and Slurm scripts, run by the generated pods."""

import sys

import pytest

from jobs.manifests.batch import BATCH_VARIABLES
from tests.batch.slurm_answers import SCRIPTS, load_answers

pytestmark = pytest.mark.linux

SLURM, PBS = {"system": "slurm"}, {"system": "pbs"}
ONCE = SLURM | {"runOn": "first-node"}


def test_it_runs_under_its_own_first_line_with_its_arguments(bench):
    script = f"#! {sys.executable}  -O \nimport sys; print(__debug__, sys.argv[1:]); sys.exit(3)"
    run = bench.run(script, batch=SLURM | {"arguments": ["a b", "$(HOME)", ""]})
    assert (run.log(), run.exit_code()) == ("False ['a b', '$(HOME)', '']\n", 3)


def test_without_a_first_line_it_runs_under_bash(bench):
    assert bench.run("#PBS -N x\n[[ -n $BASH_VERSION ]] && echo $#", batch=PBS).log() == "0\n"


@pytest.mark.parametrize("batch", [SLURM, PBS])
def test_tmpdir_is_an_empty_folder_if_the_image_names_none(bench, batch):
    run = bench.run('ls -A "$TMPDIR" && touch "$TMPDIR/mine" && echo "${TMPDIR##*/}"', batch=batch, env={"TMPDIR": ""})
    assert run.log() == "tmp\n"


def test_a_missing_interpreter_is_named(bench):
    run = bench.run("#!/bin/no-such-shell $(echo x)\nls", batch=PBS)
    assert run.phase == "Failed"
    assert "names /bin/no-such-shell, which this image does not have" in run.log()


@pytest.mark.parametrize("system", BATCH_VARIABLES)
def test_every_listed_variable_is_set(bench, system):
    script = "#!/bin/sh -eu\n" + "\n".join(f": ${name}" for name in BATCH_VARIABLES[system])
    run = bench.run(script, batch={"system": system}, array_id=1, array_index=4, array_indices="2-6:2")
    assert (run.phase, run.log()) == ("Completed", "")


def test_each_node_runs_a_slurm_script_and_knows_its_rank(bench):
    script = 'echo "$SLURM_JOB_NAME" $SLURM_NODEID $SLURM_PROCID $SLURM_NNODES $SLURM_NTASKS $SLURM_GPUS_ON_NODE'
    run = bench.run(script, nodes=2, devices=4, name="$(id) *", batch=SLURM | {"tasksPerNode": 4})
    assert run.logs() == ["$(id) * 0 0 2 8 4\n", "$(id) * 1 4 2 8 4\n"]


def test_the_node_file_has_a_line_for_each_task(bench):
    script = 'cd "$PBS_O_WORKDIR" && uniq -c "$PBS_NODEFILE" | awk "{print \\$1}" && echo "$PBS_ENVIRONMENT"'
    run = bench.run(script, nodes=2, batch=PBS | {"tasksPerNode": 3}, env={"PBS_ENVIRONMENT": "mine"})
    assert run.log(1) == "3\n3\nmine\n"


@pytest.mark.parametrize("opening", ["#!/bin/sh", "#!/bin/bash\nPATH=/none", "#!/bin/bash -l"])
def test_on_each_node_srun_runs_its_command_once_and_refuses_other_counts(bench, opening):
    run = bench.run(f"{opening}\nsrun -u /usr/bin/printf '%s|' 'a b' c\nsrun -n 2 echo ran", batch=SLURM)
    assert run.log().startswith("a b|c|srun: This script runs on each node")
    assert run.exit_code() == 2


def test_a_framework_decides_where_the_script_runs(bench):
    run = bench.run("srun printenv NODE_RANK", nodes=2, batch=ONCE, framework="pytorch")
    assert run.logs() == ["0\n", "1\n"]


def test_the_cpus_are_told_as_under_slurm(bench):
    amounts = {"cpu": 6000, "memory": 2**31}
    run = bench.run(SCRIPTS["cpus_per_task"].read_text(), batch=ONCE | {"tasksPerNode": 2}, extra=amounts)
    assert run.log().splitlines() == load_answers()["cpus_per_task"]["output"]


def test_module_does_nothing_and_the_cards_are_listed(bench):
    script = 'set -e; module load cuda; echo "$CUDA_VISIBLE_DEVICES"; cut -d- -f2 "$PBS_GPUFILE"'
    said, *rest = bench.run(script, devices=2, batch=PBS).log().splitlines()
    assert ('"module load cuda" did nothing' in said, rest) == (True, ["0,1", "gpu0", "gpu1"])


def test_an_unset_variable_does_not_turn_a_removal_on_the_root_folder(bench):
    script = 'rm() { echo "$2"; }\nrm -rf "${SCRATCH}"/data\nrm -rf $KEPT/x\nOWN=/own; rm -r $OWN/y'
    said, scratch, *rest = bench.run(script, batch=PBS, env={"KEPT": "/kept"}).log().splitlines()
    assert ("$SCRATCH, which was not set" in said, rest) == (True, ["/kept/x", "/own/y"])
    assert scratch.endswith("/scratch/SCRATCH/data")


def test_the_output_files_have_a_copy_of_the_log_without_its_secrets(bench):
    bench.grant()
    token, written = "s3cret-value", "hf_" + "a1" * 15
    script = f'echo "é $KEY {written} $2"; echo warning >&2; srun -o step/%t.txt printenv KEY'
    batch = ONCE | {"output": "/home/me/%x-%A_%3a.out", "error": "logs/%j.err", "arguments": ["--token", "abcd1234x"]}
    given = {"secrets": ["KEY"], "secret_values": {"KEY": token}, "array_id": 9, "array_index": 4, "array_indices": "4"}
    run = bench.run(script, batch=batch, **given)
    folder = bench.runtime.shared("data") / "berth-jobs/1"
    assert {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.*")} == {
        "test-9_004.out": f"é {'*' * 12} {'*' * 33} {'*' * 9}\n",
        "logs/1.err": "warning\n",
        "step/0.txt": f"{'*' * 12}\n",
    }
    assert sorted(run.log().splitlines()) == [token, "warning", f"é {token} {written} abcd1234x"]


def test_a_sweeps_values_are_variables_and_fill_the_arguments(bench):
    sweep = [{"LR": ["1", "$(id) 2"]}]
    given = {"sweep": sweep, "array_id": 1, "array_index": 1, "array_indices": "0-1", "env": {"LR": "usual"}}
    run = bench.run('echo "$LR|$1"', batch=SLURM | {"arguments": ["--lr={LR}{OTHER}"]}, **given)
    assert run.log() == "$(id) 2|--lr=$(id) 2{OTHER}\n"
