import json

import pytest
import yaml

from jobs.importing.job_file import JOB_FILE_LIMITS, parse_job_file
from jobs.importing.results import ParseError

TEXT = """\
# 训练
name: first
deviceType: T4
devicesPerNode: 8
memory: 1.5G
timeLimitSeconds: 43200
preemptible: false
priority: -1
command: |
  python train.py
    --fast
env: {A: " b "}
dependencies:
  - job: 3
"""
JOB = yaml.safe_load(TEXT) | {"dependencies": [{"job": 3, "after": "success"}]}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.encode(), id="clean"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), id="CRLF and a byte-order mark"),
        pytest.param(TEXT.encode("utf-16"), id="UTF-16"),
        pytest.param(TEXT.encode("gbk"), id="GBK comment"),
        pytest.param(json.dumps(JOB, indent="\t").encode(), id="JSON with tabs"),
        pytest.param(TEXT.replace(": 8", ": 8.0").encode(), id="8.0"),
        pytest.param(TEXT.replace("false", "no").encode(), id="no"),
        pytest.param(TEXT.replace("43200", "12:00:00").encode(), id="12:00:00"),
        pytest.param(TEXT.replace("43200", "12h").encode(), id="12h"),
        pytest.param(f"{TEXT}cpu:\n".encode(), id="a key left empty"),
    ],
)
def test_every_way_of_saving_the_file_gives_the_same_result(content):
    assert parse_job_file(content).job == JOB


def test_text_stays_text():
    job = parse_job_file(b"name: no\ncpu: 16\nenv: {A: no, B: 12:00:00, C: 007, D: 1.10, on: 2026-01-01}").job
    assert job == {
        **{"name": "no", "cpu": "16"},
        "env": {"A": "no", "B": "12:00:00", "C": "007", "D": "1.10", "on": "2026-01-01"},
    }


def _alias_bomb():
    levels = (f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(9))
    return "\n".join(["k0: &k0 [x]", *levels])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name: a\nmemory: 16GB", "Line 2: memory: Write an amount of memory, such as 64Gi"),
        ("name: a\ndevices_per_node: 1", "Line 2: devices_per_node: Unknown field. Did you mean devicesPerNode?"),
        ("gpus: 1", "Line 1: gpus: Unknown field. Did you mean devicesPerNode?"),
        ("walltime: 1h", "Line 1: walltime: Unknown field. Did you mean timeLimitSeconds?"),
        ("name:\u00a0a\nnodes: 1", "U+00A0 with a plain space"),
        ("", "The file is empty"),
        ("share:\n  core: 20", "Line 2: share.core: Unknown field. Did you mean cores?"),
        ("env:\n\tA: b", "Line 2: YAML does not allow a tab"),
        ("env:\n  A: b\n  BERTH_X: c", "Line 3: env.BERTH_X: Names that begin with BERTH_"),
        ("env:\n  A:", "Line 2: env.A: There is no value"),
        ("avoidNodes:\n  - a\n  - B!", "Line 3: avoidNodes[1]: Use lower-case"),
        ("dependencies:\n  - after: any", "Line 2: dependencies[0].job: This field is required"),
        ("nodes: 1.5", "Line 1: nodes: Expected a whole number"),
        ("timeLimitSeconds: 12:00", "Line 1: timeLimitSeconds: Write a time"),
        ("name: a\nname: b", "Line 2: name: This key is also on line 1"),
        ("command: [python, a.py]", "Line 1: command: Expected text, but found a list"),
        ("- a", "Line 1: Expected keys with values"),
        pytest.param(_alias_bomb(), "holds too much", id="aliases of aliases"),
        pytest.param("secrets: [" + "a," * 100_000 + "]", "holds too much", id="many values"),
        pytest.param("[" * 5000, "nested more than 20", id="deep"),
        pytest.param("#" * (JOB_FILE_LIMITS.bytes + 1), "larger than 256 KiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_line_and_the_cause(text, expected):
    with pytest.raises(ParseError) as caught:
        parse_job_file(text.encode())
    assert expected in caught.value.message


def test_a_sweeps_values_stay_as_they_were_written():
    one = parse_job_file(b"sweep: {LR: [1e-3, 0.10], SEED: 007}").job["sweep"]
    assert one == [{"LR": ["1e-3", "0.10"], "SEED": ["007"]}]
    assert parse_job_file(b"sweep:\n- {A: no}\n- {A: [x]}").job["sweep"] == [{"A": ["no"]}, {"A": ["x"]}]
