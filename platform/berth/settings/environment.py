"""What the other settings start from."""

from typing import NoReturn

import environ

from berth.home import prepare_home

env = environ.Env()

BERTH_HOME = prepare_home(env.str("BERTH_HOME", "~/.berth"))
BERTH_URL = env.str("BERTH_URL", "http://127.0.0.1:8000").rstrip("/")
REDIS_URL = env.str("REDIS_URL", "")
BERTH_PRODUCTION = env.bool("BERTH_PRODUCTION", False)


def refuse_to_start(why: str) -> NoReturn:
    """Django, Celery and gunicorn would each bury any other exception in a traceback."""
    raise SystemExit(f"Berth will not start{' in production' if BERTH_PRODUCTION else ''}: {why}")
