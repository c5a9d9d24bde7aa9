"""Each cluster's present outlook, for whoever asks about a job that is not in its queue."""

from typing import NamedTuple

from jobs.outlook import plan_queue
from planning.queue import Outlook
from resources.models import Cluster
from resources.snapshot import Picture


class Present(NamedTuple):
    outlook: Outlook
    picture: Picture


def outlook_of(cluster: Cluster) -> Present:
    return Present(*plan_queue(cluster)[1:])
