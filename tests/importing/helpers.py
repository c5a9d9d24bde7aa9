import pytest

from jobs.importing.device_types import OpenType
from jobs.importing.results import ParseError
from jobs.importing.script import parse_script

OPEN = {
    "vision": [
        OpenType("A100", "NVIDIA-A100-SXM4-80GB", 8),
        OpenType("Tesla-V100-16GB", "", 4),
        OpenType("Tesla-V100-32GB", "", 4),
        OpenType("nvidia_gpu_amd64_GTX2080TI", "", 8),
    ],
    "speech": [OpenType("A10", "NVIDIA-A10", 4)],
}


def script(mark, directives, body="python train.py"):
    """Returns a script whose directives, separated by ;; here, begin in line 2."""
    return "\n".join(["#!/bin/bash", *(f"#{mark} {each.strip()}" for each in directives.split(";;")), body, ""])


def read(content, **overrides):
    return parse_script(content, OPEN, **overrides)


def job_size(job):
    return job["nodes"], job.get("devicesPerNode", 0), job.get("cpu"), job.get("memory")


def warning_codes(imported):
    return [
        (each.line, each.code) for each in imported.warnings if each.code not in ("no_devices", "runs_on_each_node")
    ]


def problems_in(content):
    with pytest.raises(ParseError) as caught:
        read(content)
    return [str(problem) for problem in caught.value.problems]
