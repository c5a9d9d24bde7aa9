from typing import Any

from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from resources.models import Cluster
from resources.pause import pause_cause


def simulation(request: HttpRequest) -> dict[str, Any]:
    # The value is lazy, so that polled fragments do not run the query.
    return {"cluster_is_simulated": SimpleLazyObject(lambda: Cluster.objects.filter(simulated=True).exists())}


def pause(request: HttpRequest) -> dict[str, Any]:
    return {"site_is_paused": SimpleLazyObject(lambda: pause_cause() is not None)}
