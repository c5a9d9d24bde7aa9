"""PBS and Slurm scripts, run by the generated pods."""

import sys

import pytest

from jobs.manifests.environment import BATCH_VARIABLES

pytestmark = pytest.mark.linux

SLURM, PBS = {"system": "slurm"}, {"system": "pbs"}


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


@pytest.mark.parametrize("opening", ["#!/bin/sh", "#!/bin/bash\nPATH=/usr/bin:/bin"])
def test_a_plain_srun_runs_the_command_and_one_with_options_fails(bench, opening):
    run = bench.run(f"{opening}\nsrun printf '%s|' 'a b' c\nsrun -n 2 echo ran", batch=SLURM)
    assert run.log().startswith("a b|c|berth: srun takes no options")
    assert run.exit_code() == 2
