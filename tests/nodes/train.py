"""Fits a line with DistributedDataParallel, keeping a checkpoint. The first attempt stays at step 3 to be killed."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
checkpoint = Path(os.environ["BERTH_OUTPUT_DIR"], "checkpoint.pt")
torch.manual_seed(0)
model, done = torch.nn.Linear(1, 1), 0
if checkpoint.exists():
    weights, done = torch.load(checkpoint)
    model.load_state_dict(weights)
print(f"rank {dist.get_rank()} of {dist.get_world_size()} begins after step {done} as {os.environ['USER']}")
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.5)
x = torch.tensor([[1.0 if dist.get_rank() else -1.0]])  # Each rank has one point, so neither could find the line alone.

for step in range(done + 1, 7):
    optimizer.zero_grad()
    ((parallel(x) - (2 * x + 1)) ** 2 / 2).sum().backward()
    optimizer.step()
    if dist.get_rank() == 0:
        torch.save((model.state_dict(), step), checkpoint)
    dist.barrier()
    print(f"step {step}")
    if step == 3 and os.environ["BERTH_ATTEMPT"] == "1" and "SLURM_JOB_ID" not in os.environ:
        time.sleep(600)
print(f"y = {model.weight.item():.1f} x + {model.bias.item():.1f}")
dist.destroy_process_group()
