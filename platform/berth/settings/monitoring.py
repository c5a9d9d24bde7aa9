from berth.settings.environment import env

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": env.str("BERTH_LOG_LEVEL", "INFO")},
    "loggers": {
        "django": {"handlers": []},
        "django.request": {"level": "ERROR"},
        "celery": {"level": "WARNING"},
        "urllib3": {"level": "ERROR"},
    },
}

MONITORING_APPS: list[str] = []
MONITORING_MIDDLEWARE = ["berth.health.HealthMiddleware"]
