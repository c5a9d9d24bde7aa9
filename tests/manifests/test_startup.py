"""The script that every main container starts with."""

import shlex
import sys

import pytest

from tests.manifests.bench import CORE

pytestmark = pytest.mark.linux


def test_dollars_and_commas_reach_the_shell_unchanged(bench):
    command = """printf '%s|' '$$ $(NAME) a,b' "$VALUE" "$(echo sub)" "$#" """
    assert (
        bench.run(command, env={"NAME": "x", "VALUE": "$$ $(NAME), $"}).log() == "$$ $(NAME) a,b|$$ $(NAME), $|sub|0|"
    )


def test_the_command_runs_under_bash_and_its_exit_code_is_passed_on(bench):
    run = bench.run("[[ -n $BASH_VERSION ]] && exit 7")
    assert (run.phase, run.exit_code()) == ("Failed", 7)


def test_a_path_without_the_systems_tools_is_left_as_it_is(bench):
    bench.grant()
    assert bench.run('[ -d "$BERTH_OUTPUT_DIR" ] && echo "$PATH"', env={"PATH": "/nowhere"}).log() == "/nowhere\n"


@pytest.mark.parametrize(
    ("fields", "threads"),
    [
        ({"devices": 4, "framework": "pytorch"}, 3),
        ({"devices": 4, "framework": "pytorch", "env": {"PET_NPROC_PER_NODE": "2"}}, 6),
        ({"devices": 4, "framework": "tensorflow"}, 12),
        ({"devices": 0}, 12),
        ({"devices": 2, "batch": {"system": "slurm", "tasksPerNode": 4}}, 3),
        ({"devices": 2, "batch": {"system": "slurm"}}, 12),
    ],
)
def test_each_process_gets_as_many_threads_as_it_has_cpus(bench, fields, threads):
    assert bench.run("echo $OMP_NUM_THREADS", extra={"cpu": 12500}, **fields).log() == f"{threads}\n"


def test_secrets_arrive_as_variables_and_are_not_in_the_manifest(bench):
    run = bench.run('echo "$KEY"', secrets=["KEY"], secret_values={"KEY": "hush $(HOSTNAME)"})
    assert run.log() == "hush $(HOSTNAME)\n"
    assert "hush" not in str(run.manifest)


def test_the_output_folder_is_made_and_can_be_the_working_directory(bench):
    bench.grant(per_user=True)
    bench.run('echo "$BERTH_JOB_ID.$BERTH_ATTEMPT" > result', pk=5, working_directory="/data/berth-jobs/5")
    assert (bench.runtime.shared("data") / "owner/berth-jobs/5/result").read_text() == "5.1\n"


@pytest.mark.usefixtures("as_root")
def test_one_users_output_folder_does_not_lock_out_the_next(bench):
    bench.grant()
    runs = [bench.run('touch "$BERTH_OUTPUT_DIR/result"', run_as_user=uid) for uid in (54321, 54322)]
    assert [(run.phase, run.log()) for run in runs] == [("Completed", "")] * 2


def test_a_missing_working_directory_is_named_and_never_read_as_shell_text(bench):
    run = bench.run("echo ran", working_directory='no "such" $(echo folder)')
    assert run.phase == "Failed"
    assert run.log().startswith("berth: The working directory /")
    assert 'no "such" $(echo folder) does not exist' in run.log()


def trainer(*, own_session=False):
    return f"{shlex.quote(sys.executable)} -uc " + shlex.quote(f"""
import os, signal, sys, time
if {own_session}: os.setsid()
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), print("saved"), sys.exit(0)))
print("training")
time.sleep(60)""")


@pytest.mark.parametrize(
    "command",
    [trainer(), f"{trainer()} && echo next", f"({trainer(own_session=True)}; echo next) | (trap '' TERM; cat)"],
    ids=["alone", "chained", "in a session of its own"],
)
def test_a_stopped_job_has_time_to_save_and_does_not_count_as_finished(bench, command):
    neighbour = bench.start("sleep 60")
    run = bench.start(command)
    run.until(lambda: "training" in run.log() and neighbour.process())
    bench.api.delete(f"{CORE}/pods/{run.names[0]}")
    run.until(lambda: run.process().outcome())
    assert (run.log(), run.exit_code()) == ("training\nsaved\n", 143)
    assert neighbour.process().outcome() is None
