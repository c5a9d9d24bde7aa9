"""Berth's settings, with one more route. That benchmark's jobs have no Volcano Jobs for the tracker to follow."""

from berth.settings import *  # noqa: F403
from berth.settings import BERTH_DUTIES, CELERY_BEAT_SCHEDULE

ROOT_URLCONF = "benchmarks.answers_urls"
for duty in ("track", "sweep", "keep_logs", "pack_logs", "mirror"):
    BERTH_DUTIES[duty] = ("builtins.id", 60)
    CELERY_BEAT_SCHEDULE.pop(duty)
