from berth.settings.environment import env, refuse_to_start, secret

BERTH_METRICS_TOKEN = secret("BERTH_METRICS_TOKEN").strip()
if 0 < len(BERTH_METRICS_TOKEN) < 16:
    refuse_to_start("BERTH_METRICS_TOKEN needs 16 characters or more. Make one with: openssl rand -hex 24")

_format = env.str("BERTH_LOG_FORMAT", "") or "plain"
if _format not in ("plain", "json"):
    refuse_to_start(f"BERTH_LOG_FORMAT is {_format!r}. Choose plain or json.")

# Below WARNING these quote headers, bodies and credentials.
_TALKATIVE = ("boto3", "botocore", "s3transfer", "kubernetes", "oauthlib", "requests_oauthlib", "celery", "kombu")

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"berth": {"()": "berth.monitoring.formatting.formatter", "kind": _format}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "berth"}},
    "root": {"handlers": ["stderr"], "level": env.str("BERTH_LOG_LEVEL", "INFO").upper()},
    "loggers": {
        "axes": {"level": "WARNING"},
        "berth.requests": {"level": "DEBUG" if env.bool("BERTH_LOG_REQUESTS", False) else "NOTSET"},
        "django": {"handlers": []},
        "django.request": {"level": "ERROR"},
        "gunicorn.error": {"handlers": [], "propagate": True},
        "urllib3": {"level": "ERROR"},
        **{name: {"level": "WARNING"} for name in _TALKATIVE},
    },
}
