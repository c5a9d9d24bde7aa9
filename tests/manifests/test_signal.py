"""The deadline that a command is told, and the signal before it."""

import shlex
import sys
import time

import pytest

pytestmark = pytest.mark.linux

HOUR = 3600
PYTHON = f"{shlex.quote(sys.executable)} -uSc " + shlex.quote("""
import signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: (time.sleep(0.3), print("saved"), sys.exit(0)))
print("ready")
time.sleep(60)""")
IGNORANT = 'echo ready; until [ -e "$BERTH_TOOLS/go" ]; do sleep 0.1; done; exit '
TRAP = "trap 'echo saved; %s' USR1; sleep 60 & echo ready; wait"

# Each command, with what it prints after "ready" and the termination message. Every container exits with 0.
COMMANDS = {
    PYTHON: ("saved", "berth-signalled 0"),
    f"({PYTHON}; echo next) | cat": ("saved next", "berth-signalled 0"),
    f"trap 'echo cleaned' EXIT; {PYTHON}; echo next": ("saved next cleaned", "berth-signalled 0"),
    f"trap 'exit 3' USR1; {PYTHON} & wait": ("saved", "berth-signalled 3"),
    "bash -c " + shlex.quote(TRAP % "exit 5") + "; exit $?": ("saved", "berth-signalled 5"),
    "trap 'echo cleaned' EXIT; " + TRAP % "exit 0": ("saved cleaned", "berth-signalled 0"),
    TRAP % 'touch "$BERTH_DONE_FILE"; exit 0': ("saved", "berth-done"),
    IGNORANT + "0": ("", ""),
    IGNORANT + "4": ("", "berth-signalled 4"),
}


def tools(run):
    return run.bench.runtime.folder / run.names[0] / "tools"


def test_the_signal_follows_the_file_and_reaches_only_the_processes_that_handle_it(bench):
    bench.runtime.image["/dev/termination-log"] = "termination-log"  # This is in each pod's own folder.
    runs = {command: bench.start(command, signal="USR1") for command in COMMANDS}
    for run in runs.values():
        run.until(lambda run=run: run.log() == "ready\n")
    for run in runs.values():
        (tools(run) / "deadline").write_text(f"{int(time.time())}\n")
    for command, run in runs.items():
        run.until(lambda run=run: "The time limit is near" in run.log())
        (tools(run) / "go").touch()
        run.until(lambda run=run: run.process().outcome())
        printed = " ".join(line for line in run.log().splitlines()[1:] if not line.startswith("berth:"))
        message = tools(run).with_name("termination-log")
        assert (printed, message.read_text() if message.exists() else "", run.exit_code()) == (*COMMANDS[command], 0)


def test_the_deadline_is_the_limits_end_also_without_date(bench, tmp_path):
    (tmp_path / "date").write_text("#!/bin/sh\nexit 127")
    (tmp_path / "date").chmod(0o755)
    command, before = 'read -r file <"$BERTH_DEADLINE_FILE"; echo "$BERTH_DEADLINE $file"', time.time()
    for env in ({}, {"PATH": str(tmp_path)}):
        variable, in_file = map(int, bench.run(command, time_limit_seconds=HOUR, env=env).log().split())
        assert before - 5 < variable - HOUR < time.time()
        assert variable == in_file
    assert bench.run('echo "${BERTH_DEADLINE-unset}"; [ ! -e "$BERTH_DEADLINE_FILE" ]').log() == "unset\n"


@pytest.mark.parametrize(("script_only", "expected"), [(True, "script"), (False, "task")])
def test_in_a_batch_script_the_signal_reaches_each_process_once_and_spares_srun(bench, script_only, expected):
    bench.runtime.image["/dev/termination-log"] = "termination-log"
    task = "trap 'echo task; sleep 0.3; exit' USR1; echo ready; while :; do sleep 0.1; done"
    trap = "trap 'echo script; kill $!; wait; exit' USR1\n" * script_only
    batch = {"system": "slurm", "runOn": "first-node", "signalScriptOnly": script_only}
    run = bench.start(
        f"#!/bin/sh\n{trap}srun sh -c {shlex.quote(task)} 2>/dev/null &\nwait", signal="USR1", batch=batch
    )
    run.until(lambda: run.log() == "ready\n")
    (tools(run) / "deadline").write_text(f"{int(time.time())}\n")
    assert [line for line in run.finish().log().splitlines() if not line.startswith("berth:")] == ["ready", expected]
