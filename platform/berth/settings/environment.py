"""What the other settings start from."""

import os
from typing import NoReturn
from urllib.parse import urlsplit

import environ

from berth.home import prepare_home, served_address
from berth.settings.certificates import verified_redis_url

env = environ.Env()

BERTH_HOME = prepare_home(env.str("BERTH_HOME", "~/.berth"))
BERTH_PRODUCTION = env.bool("BERTH_PRODUCTION", False)
# A command that runs beside `serve` makes links to where that listens. Production has to be told its address.
_served = "" if BERTH_PRODUCTION else served_address(BERTH_HOME)
BERTH_URL = (env.str("BERTH_URL", "") or _served or "http://127.0.0.1:8000").rstrip("/")


def refuse_to_start(why: str) -> NoReturn:
    """Django, Celery and gunicorn would each bury any other exception in a traceback."""
    raise SystemExit(f"Berth will not start{' in production' if BERTH_PRODUCTION else ''}: {why}")


def secret(name: str) -> str:
    """`env` would take a value that begins with $ for the name of another variable."""
    return os.environ.get(name, "")


def server_url(name: str) -> str:
    """Libraries take part of an unescaped password for the port or the path, and quote it in their errors."""
    url: str = env.str(name, "")
    try:
        parts = urlsplit(url)
        if parts.port == 0 or (parts.netloc and "@" in parts.path + parts.query + parts.fragment):
            raise ValueError
    except ValueError:
        refuse_to_start(f"{name} is not a URL. Check its port, and percent-encode its password: / is %2F, # is %23.")
    return url


REDIS_URL = verified_redis_url(server_url("REDIS_URL"))
