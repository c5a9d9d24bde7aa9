"""Serves `/healthz`, `/readyz` and `/metrics`."""

import logging
from collections.abc import Callable

from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.cache import add_never_cache_headers
from django.utils.functional import cached_property

from berth.monitoring.metrics import scrape

logger = logging.getLogger(__name__)


class HealthMiddleware:
    """Answers before the host check and any redirect, because probes and scrapers call a pod by its own address."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response
        self._answers = {"/healthz": self._alive, "/readyz": self._ready, "/metrics": scrape}

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if (answer := self._answers.get(request.path)) is None:
            return self.get_response(request)
        response = answer(request)
        add_never_cache_headers(response)
        response["Content-Length"] = len(response.content)
        return response

    def _alive(self, request: HttpRequest) -> HttpResponse:
        """This runs on the server's event loop, so it must not block."""
        return JsonResponse({"status": "ok"})

    def _ready(self, request: HttpRequest) -> HttpResponse:
        """Checks only the database: jobs can be submitted and read without Redis or a cluster.

        A newer release's migrations are accepted, so old servers stay in service during an upgrade.
        """
        try:
            applied = set(MigrationRecorder(connection).applied_migrations())
        except DatabaseError as error:
            logger.warning("The database did not answer: %s", error)
            return JsonResponse({"status": "database_unavailable"}, status=503)
        if not self._migrations <= applied:
            return JsonResponse({"status": "migrations_pending"}, status=503)
        return JsonResponse({"status": "ok"})

    @cached_property
    def _migrations(self) -> set[tuple[str, str]]:
        return set(MigrationLoader(None).graph.leaf_nodes())
