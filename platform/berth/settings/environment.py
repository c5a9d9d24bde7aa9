"""What the other settings start from."""

import environ

from berth.home import prepare_home

env = environ.Env()

BERTH_HOME = prepare_home(env.str("BERTH_HOME", "~/.berth"))
BERTH_URL = env.str("BERTH_URL", "http://127.0.0.1:8000").rstrip("/")
REDIS_URL = env.str("REDIS_URL", "")
