"""Prometheus metrics. They are read from the database, so every web process reports the same for the whole site.

Labels hold only the names of clusters and device types, and words from fixed lists.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import accumulate

from django.conf import settings
from django.db import Error as DatabaseError
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from accounts.tokens import token_find, token_pause_message
from jobs.codes import FINAL, UNFINISHED
from jobs.lifecycle.counters import PROMISE_KEPT, WAIT_BUCKETS, CounterTopic, ForecastOutcome
from jobs.messages.promises import CAUSES
from jobs.models import Job, MetricCounter
from jobs.models.jobs import IN_QUEUE
from resources.models import Cluster, DeviceType, Inventory, TaskState
from resources.pause import pause_cause
from runner.registry import periodic_tasks

logger = logging.getLogger(__name__)


class SiteCollector(Collector):
    """Collects one scrape. It reads open jobs and running totals, never finished jobs."""

    def __init__(self) -> None:
        self._now = timezone.now()
        self._clusters = dict(Cluster.objects.values_list("pk", "name"))

    def collect(self) -> Iterable[Metric]:
        return [*self._inventories(), *self._open_jobs(), *self._totals(), self._tasks(), self._pause()]

    def _age(self, moment: datetime | None) -> float:
        return max(0, (self._now - moment).total_seconds()) if moment else math.inf

    def _inventories(self) -> Iterator[Metric]:
        age = _gauge("inventory_age_seconds", "Time since the stored nodes and pods were last known to be current.")
        watched = _gauge("inventory_watched", "1 while watches follow the cluster, 0 if it is polled or unreachable.")
        inventories = Inventory.objects.only("collected_at", "watched_until").in_bulk()
        for pk, cluster in self._clusters.items():
            inventory = inventories.get(pk, Inventory())
            age.add_metric([cluster], self._age(inventory.collected_at))
            watched.add_metric([cluster], inventory.watched)
        yield from (age, watched)

    def _open_jobs(self) -> Iterator[Metric]:
        jobs = _gauge("open_jobs", "Jobs that have not ended.", "state")
        depth = _gauge("queue_depth", "Queued jobs that are neither held nor waiting for others.", "device_type")
        oldest = _gauge("queue_oldest_wait_seconds", "How long the oldest queued job has waited.", "device_type")
        kinds = Job.objects.filter(state__in=UNFINISHED).values_list("state", "cluster", "device_type")
        rows = kinds.annotate(
            Count("pk"), queued=Count("pk", filter=IN_QUEUE), since=Min("waiting_since", filter=IN_QUEUE)
        )
        by_state: Counter[tuple[int, str]] = Counter()
        queues = {}
        for state, pk, type_id, count, queued, since in rows:
            by_state[pk, state] += count
            if queued:
                queues[pk, type_id] = queued, since
        device_types = list(DeviceType.objects.values_list("pk", "name"))
        for pk, cluster in self._clusters.items():
            for state in UNFINISHED:
                jobs.add_metric([cluster, state.value], by_state[pk, state])
            for type_id, device_type in device_types:
                count, since = queues.get((pk, type_id), (0, self._now))
                depth.add_metric([cluster, device_type], count)
                oldest.add_metric([cluster, device_type], self._age(since))
        yield from (jobs, depth, oldest)

    def _totals(self) -> Iterator[Metric]:
        admissions = _counter("admissions", "Attempts that were admitted.")
        endings = _counter("jobs_finished", "Jobs that ended.", "state")
        forecasts = _counter("starts_now_forecasts", "What became of jobs that were told they start now.", "outcome")
        promises = _counter(
            "promises", "Promised starts that were kept, and those that were broken, by cause.", "outcome"
        )
        unknown = _gauge("unknown_volcano_jobs", "Berth's Volcano Jobs that the database lacks, as after a restore.")
        waits = HistogramMetricFamily(
            "berth_wait_seconds", "Time from joining the queue to the first admission.", labels=["cluster"]
        )
        counters = list(MetricCounter.objects.all())
        counts = Counter({(each.cluster_id, each.topic, each.label): each.count for each in counters})
        for pk, cluster in self._clusters.items():
            admissions.add_metric([cluster], counts[pk, CounterTopic.ADMISSIONS, ""])
            unknown.add_metric([cluster], counts[pk, CounterTopic.UNKNOWN, ""])
            for state in FINAL:
                endings.add_metric([cluster, state.value], counts[pk, CounterTopic.ENDINGS, state])
            for outcome in ForecastOutcome:
                forecasts.add_metric([cluster, outcome.value], counts[pk, CounterTopic.FORECASTS, outcome])
            for label in (PROMISE_KEPT, *CAUSES):
                promises.add_metric([cluster, str(label)], counts[pk, CounterTopic.PROMISES, label])
            within = accumulate(counts[pk, CounterTopic.WAITS, bound] for bound in WAIT_BUCKETS)
            seconds = sum(
                each.seconds for each in counters if (each.cluster_id, each.topic) == (pk, CounterTopic.WAITS)
            )
            waits.add_metric([cluster], list(zip(WAIT_BUCKETS, within, strict=True)), seconds)
        yield from (admissions, endings, forecasts, promises, unknown, waits)

    def _pause(self) -> Metric:
        paused = _gauge("paused", "1 while Berth waits for its restored or copied database to be reconciled.")
        is_paused = pause_cause() is not None
        for cluster in self._clusters.values():
            paused.add_metric([cluster], is_paused)
        return paused

    def _tasks(self) -> Metric:
        age = _gauge("duty_age_seconds", "Time since this periodic task last completed.", "duty")
        ran = {(pk, name): at for pk, name, at in TaskState.objects.values_list("cluster", "name", "completed_at")}
        for pk, cluster in self._clusters.items():
            for name in periodic_tasks():
                age.add_metric([cluster, name], self._age(ran.get((pk, name))))
        return age


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"berth_{name}", meaning, labels=["cluster", *labels])


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"berth_{name}", meaning, labels=["cluster", *labels])


def scrape(request: HttpRequest) -> HttpResponse:
    """Answers `/metrics` for the holder of BERTH_METRICS_TOKEN or of an administrator's token."""
    try:
        if refusal := _check_access(request):
            return refusal
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return HttpResponse(encode(SiteCollector()), content_type=content_type)
    except DatabaseError as error:
        logger.warning("The database did not answer: %s", error)
        return _text_response(503, "The database did not answer.")


def _check_access(request: HttpRequest) -> HttpResponse | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    advice = "Send BERTH_METRICS_TOKEN, or an administrator's token, as a Bearer token."
    if scheme.lower() == "bearer" and (secret := secret.strip()):
        if constant_time_compare(secret, settings.BERTH_METRICS_TOKEN):
            return None
        if token := token_find(secret):
            return None if token.user.is_superuser else _text_response(403, "Only administrators can read the metrics.")
        advice = token_pause_message(secret) or advice
    response = _text_response(401, advice)
    response["WWW-Authenticate"] = "Bearer"
    return response


def _text_response(status: int, text: str) -> HttpResponse:
    return HttpResponse(f"{text}\n", status=status, content_type="text/plain; charset=utf-8")
