"""Generated scripts and files. The examples are the same in every run."""

import json
from contextlib import suppress

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.importing.job_file import parse_job_file
from jobs.importing.results import ParseError
from jobs.importing.slurm import KNOWN_OPTIONS
from jobs.spec.serializers import JobBody
from kube.quantities import parse_amount
from tests.importing.helpers import read, script

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
small = st.integers(1, 8)
VALUES = st.one_of(
    st.sampled_from(["1", "2", "0", "8.0", "16G", "1-0", "gpu:2", "a100:4", "n[1-3]", "afterok:1", "A=b", "<x>", ""]),
    st.text("0123456789:=,-+%[]?.'gGbpu ", max_size=12),
    st.text(max_size=6),
)
RESOURCES = st.sampled_from(
    ["select", "nodes", "ngpus", "ncpus", "ppn", "mem", "pmem", "place", "walltime", "mpiprocs"]
)
CHUNKS = st.lists(st.one_of(VALUES, st.tuples(RESOURCES, VALUES).map("=".join)), min_size=1, max_size=3).map(":".join)
DIRECTIVES = {
    "SBATCH": st.tuples(st.sampled_from(sorted(KNOWN_OPTIONS)), st.sampled_from("= "), VALUES).map("".join),
    "PBS": st.one_of(
        st.tuples(RESOURCES, CHUNKS).map(lambda pair: "-l {}={}".format(*pair)),
        st.tuples(st.sampled_from("ANqJtpvWSjVrdL"), VALUES).map(lambda pair: "-{} {}".format(*pair)),
    ),
}
ALWAYS_HOLD = {"--open-mode", "--wait-all-nodes"}


@seeded
@given(st.data(), small, small, small, small, st.integers(1, 5000))
def test_every_spelling_of_a_size_gives_that_size(data, nodes, tasks, gpus_per_task, cpus_per_task, minutes):
    gpus, cpus = tasks * gpus_per_task, tasks * cpus_per_task
    gib, clock = cpus * gpus, f"{minutes // 60}:{minutes % 60:02}:00"
    slurm = [
        [f"-N {nodes}", f"-N{nodes}", f"--nodes={nodes}"],
        [f"--ntasks-per-node={tasks}", f"-n {tasks * nodes}"],
        [f"--gres=gpu:{gpus}", f"--gpus {gpus * nodes}", f"--gpus-per-task={gpus_per_task}"],
        [f"-c {cpus_per_task}", f"--mincpus={cpus}"],
        [f"--mem={gib}G", f"--mem={gib * 1024}", f"--mem-per-cpu={gpus}gb", f"--mem-per-gpu={cpus * 1024}M"],
        [f"-t {minutes}", f"--time={clock}", f"-t {minutes // 1440}-{minutes // 60 % 24}:{minutes % 60}"],
    ]
    pbs = [
        [
            f"-l select={nodes}:ncpus={cpus}:ngpus={gpus}:mem={gib}gb",
            f"-l nodes={nodes}:ppn={cpus}:gpus={gpus},mem={gib * nodes * 2**30}",
            f"-lnodes={nodes}:ppn={cpus} -l ngpus={gpus * nodes} -l pmem={gpus * 1024}MB",
        ],
        [f"-l walltime={minutes * 60}", f"-l walltime={clock}", f"-l walltime={minutes}:00"],
    ]
    for mark, spellings in (("SBATCH", slurm), ("PBS", pbs)):
        chosen = data.draw(st.permutations([data.draw(st.sampled_from(each)) for each in spellings]))
        job = read(script(mark, data.draw(st.sampled_from([" ;; ", " ", "\t"])).join(chosen))).job
        found = (job["nodes"], job["devicesPerNode"], job["cpu"], parse_amount("memory", job["memory"]))
        assert (*found, job["timeLimitSeconds"]) == (nodes, gpus, str(cpus), gib * 2**30, minutes * 60)


@seeded
@given(st.data(), st.sampled_from(sorted(DIRECTIVES)))
def test_any_directives_give_a_job_that_the_api_takes_or_name_a_line(data, mark):
    text = script(mark, " ;; ".join(data.draw(st.lists(DIRECTIVES[mark], min_size=1, max_size=4))))
    try:
        job, problems = read(text).job, []
    except ParseError as error:
        job, problems = None, error.problems
    assert all(problem.line for problem in problems)
    if job:
        body = JobBody(data={"project": "p", "deviceType": "t", "name": "n", "image": "i", "devicesPerNode": 0} | job)
        assert body.is_valid(), body.errors


@seeded
@given(st.sampled_from(sorted(KNOWN_OPTIONS - ALWAYS_HOLD)), st.sampled_from(["3", "x", "gpu:3", "A=b"]))
def test_no_option_is_dropped_silently(name, value):
    before = read(script("SBATCH", "--verbose"))
    with suppress(ParseError):
        after = read(script("SBATCH", f"--verbose ;; {name}={value}"))
        changed = after.job | {"command": ""} != before.job | {"command": ""}
        assert changed or any(each.line == 3 for each in after.warnings)


@seeded
@given(
    st.one_of(st.binary(max_size=60), st.text("#SBATCHP -:=[]{}&*!|>'\"\\\n\r\t\0envam1", max_size=40).map(str.encode))
)
def test_any_bytes_are_read_or_refused_with_a_message(content):
    for reader in (read, parse_job_file):
        try:
            outcome = reader(content).job
        except ParseError as error:
            outcome = error.message
        assert isinstance(outcome, dict | str)
        assert outcome != ""


@seeded
@given(
    st.dictionaries(
        st.from_regex(r"[a-z]{1,5}", fullmatch=True),
        st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters="\ufffd"), max_size=12),
        max_size=4,
    )
)
def test_a_job_files_variables_come_back_as_they_were_written(env):
    for text in (json.dumps({"env": env}), yaml.safe_dump({"env": env}, allow_unicode=True)):
        assert parse_job_file(text.encode()).job == {"env": env}
