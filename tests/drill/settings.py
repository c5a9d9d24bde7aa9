"""These are Berth's own settings, plus the crash points."""

from berth.settings import *  # noqa: F403
from berth.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.drill.crashpoints.CrashPoints"]
