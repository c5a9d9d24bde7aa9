"""`/metrics`, for the holder of BERTH_METRICS_TOKEN or of an administrator's token."""

import logging

from django.conf import settings
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from prometheus_client.exposition import choose_encoder

from accounts.tokens import token_find, token_pause_notice
from berth.monitoring.metrics import SiteCollector

logger = logging.getLogger(__name__)


def scrape(request: HttpRequest) -> HttpResponse:
    try:
        if refusal := _refusal(request):
            return refusal
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return HttpResponse(encode(SiteCollector()), content_type=content_type)
    except DatabaseError as error:
        logger.warning("The database did not answer: %s", error)
        return _plain(503, "The database did not answer.")


def _refusal(request: HttpRequest) -> HttpResponse | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    advice = "Send BERTH_METRICS_TOKEN, or an administrator's token, as a Bearer token."
    if scheme.lower() == "bearer" and (secret := secret.strip()):
        if constant_time_compare(secret, settings.BERTH_METRICS_TOKEN):
            return None
        if token := token_find(secret):
            return None if token.user.is_superuser else _plain(403, "Only administrators can read the metrics.")
        advice = token_pause_notice(secret) or advice
    response = _plain(401, advice)
    response["WWW-Authenticate"] = "Bearer"
    return response


def _plain(status: int, text: str) -> HttpResponse:
    return HttpResponse(f"{text}\n", status=status, content_type="text/plain; charset=utf-8")
