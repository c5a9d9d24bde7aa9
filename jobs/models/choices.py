"""The fixed values of a job's fields."""

from collections.abc import Mapping
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _


class Framework(models.TextChoices):
    PLAIN = "plain", _("Plain")
    PYTORCH = "pytorch", "PyTorch"
    MPI = "mpi", "MPI"
    TENSORFLOW = "tensorflow", "TensorFlow"
    TORCH_NPU = "torch-npu", _("PyTorch on Ascend")
    MINDSPORE = "mindspore", "MindSpore"


class BatchSystem(models.TextChoices):
    SLURM = "slurm", "Slurm"
    PBS = "pbs", "PBS"


class RunOn(models.TextChoices):
    FIRST_NODE = "first-node", _("The first node")
    EACH_NODE = "each-node", _("Each node")


def script_runs_steps(batch: Mapping[str, Any] | None, framework: str, nodes: int) -> bool:
    """Whether a batch script runs once and starts its own tasks. A framework decides otherwise."""
    run_on = batch and framework == Framework.PLAIN and batch.get("runOn")
    return run_on == RunOn.FIRST_NODE or (run_on == RunOn.EACH_NODE and nodes == 1)


class EmailOn(models.TextChoices):
    START = "start", _("Its start")
    END = "end", _("Any end")
    FAILURE = "failure", _("Its failure")
    NEVER = "never", _("Never")


class BuiltIn(models.TextChoices):
    """The applications that every site has."""

    JUPYTER = "jupyter"
    SHELL = "shell"
    TENSORBOARD = "tensorboard"


class Signal(models.TextChoices):
    USR1 = "USR1", "SIGUSR1"
    USR2 = "USR2", "SIGUSR2"
    TERM = "TERM", "SIGTERM"
    INT = "INT", "SIGINT"
    HUP = "HUP", "SIGHUP"


# These are Linux's numbers, whatever system Berth itself runs on.
SIGNAL_NUMBERS = {Signal.USR1: 10, Signal.USR2: 12, Signal.TERM: 15, Signal.INT: 2, Signal.HUP: 1}


class After(models.TextChoices):
    SUCCESS = "success", _("After success")
    FAILURE = "failure", _("After failure")
    ANY = "any", _("After any end")
