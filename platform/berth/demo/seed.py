"""The first start: the site, its passwords, and a few jobs so that the lists are not empty."""

from datetime import time
from importlib.resources import files
from typing import Any

from django.conf import settings
from django.db import transaction

from accounts.models import Project, User
from berth.demo.accounts import passwords_generate
from berth.demo.history import usage_seed
from berth.site.services import site_apply
from core.parsing.documents import read_document
from jobs.spec import JobSpec
from jobs.submission import job_submit
from planning.request import JobKind
from reservations.models import Reservation
from reservations.services import reservation_save
from resources.models import Cluster
from resources.poller import collect

CLUSTER = "sandbox"

_ENDLESS = "python train.py; sleep infinity"
_SWEEP = {"array_indices": "0-5", "array_max_running": 2, "time_limit_seconds": 1800}
# None uses the GTX or Ascend nodes, which stay at the numbers of the documentation's examples.
_JOBS: tuple[tuple[str, str, str, str, int, int, str, dict[str, Any]], ...] = (
    # user, project, name, device type, nodes, devices on each, command, further fields
    ("researcher", "vision", "ViT pre-training", "A100", 2, 8, _ENDLESS, {"time_limit_seconds": 12 * 3600}),
    ("researcher", "vision", "Detector, wrong path", "T4", 1, 1, "echo 'FileNotFoundError: /data/coco'; exit 1", {}),
    ("researcher", "vision", "ResNet baseline", "T4", 1, 2, "python train.py", {}),  # Their form starts from it.
    ("lead", "vision", "Prepare the data set", "cpu-amd64", 1, 0, "echo 'Wrote 128 shards'", {}),
    ("lead", "workshop", "Segmentation exercise", "T4", 1, 4, _ENDLESS, {}),
    ("lead", "workshop", "Exercise, second run", "T4", 1, 2, "python train.py", {}),  # Waits for quota.
    ("student", "vision", "First fine-tuning", "T4", 1, 1, "python finetune.py", {}),
    ("lead", "vision", "Learning-rate sweep", "A100", 1, 1, _ENDLESS, _SWEEP),
    ("lead", "vision", "Notebook", "A10-shared", 1, 1, _ENDLESS, {"share": {"cores": 25, "memory": "6Gi"}}),
)


@transaction.atomic
def demo_seed() -> None:
    """One transaction, so that a start that is interrupted leaves the next to begin afresh."""
    site_apply(root=read_document((files("berth.demo") / "site.yaml").read_bytes(), folder=settings.BERTH_HOME))
    passwords_generate()
    cluster = Cluster.objects.get(name=CLUSTER)
    collect(cluster)
    _reserve_weekends(cluster)
    for user, project, name, device_type, nodes, devices, command, further in _JOBS:
        spec = JobSpec(
            project=project,
            name=name,
            device_type=device_type,
            kind=(JobKind.DISTRIBUTED if nodes > 1 else JobKind.REGULAR).value,
            nodes=nodes,
            devices_per_node=devices,
            image="pytorch/pytorch",
            command=command,
            **further,
        )
        job_submit(user=User.objects.get(username=user), spec=spec)
    usage_seed()


def _reserve_weekends(cluster: Cluster) -> None:
    weekends = {"weekdays": ["sat", "sun"], "start_time": time(0), "end_time": time(0), "time_zone": "UTC"}
    project = Project.objects.get(name="vision")
    reservation_save(
        reservation=Reservation(name="Weekend runs", cluster=cluster, project=project, nodes=["a100-12"], **weekends)
    )
