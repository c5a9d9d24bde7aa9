"""One module for each framework. Its `plan` turns the size of a job into what that framework needs to start."""

from collections.abc import Callable

from jobs.manifests.launchers import mindspore, mpi, plain, pytorch, tensorflow, torch_npu
from jobs.manifests.launchers.base import Gang, Launch, Task
from jobs.models import Framework

__all__ = ["Gang", "Launch", "Task", "plan_launch"]

_LAUNCHERS: dict[str, Callable[[Gang], Launch]] = {
    Framework.PLAIN: plain.plan,
    Framework.PYTORCH: pytorch.plan,
    Framework.MPI: mpi.plan,
    Framework.TENSORFLOW: tensorflow.plan,
    Framework.TORCH_NPU: torch_npu.plan,
    Framework.MINDSPORE: mindspore.plan,
}


def plan_launch(framework: str, gang: Gang) -> Launch:
    return _LAUNCHERS[framework](gang)
