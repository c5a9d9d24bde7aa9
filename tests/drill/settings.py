"""These are Berth's own settings, plus the crash points and an allowance that the faults can outlast."""

from berth.settings import *  # noqa: F403
from berth.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.drill.crashpoints.CrashPoints"]
BERTH_START_ALLOWANCE_SECONDS = 20
