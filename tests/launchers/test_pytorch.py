"""The generated pods finish a gloo all-reduce with the real PyTorch."""

import re

import pytest

pytestmark = pytest.mark.torch

TRAIN = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
os.write(1, f"rank {dist.get_rank()} of {dist.get_world_size()}: {total.item()}\\n".encode())
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("command", "nodes", "devices", "results"),
    [
        ("torchrun train.py", 2, 2, [["0 of 4: 10", "1 of 4: 10"], ["2 of 4: 10", "3 of 4: 10"]]),
        ("torchrun train.py", 1, 0, [["0 of 1: 1"]]),
        ("python train.py", 2, 1, [["0 of 2: 3"], ["1 of 2: 3"]]),
    ],
)
def test_all_reduce(bench, command, nodes, devices, results):
    bench.grant()
    (bench.runtime.shared("data") / "train.py").write_text(TRAIN)
    bench.runtime.image_env["GLOO_SOCKET_IFNAME"] = "lo"
    run = bench.run(command, framework="pytorch", nodes=nodes, devices=devices, working_directory="/data")
    assert run.phase == "Completed", run.logs()
    assert [sorted(re.findall(r"(?m)^rank (.*)", log)) for log in run.logs()] == results
