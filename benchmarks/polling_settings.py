"""Berth without its watches, for comparison."""

from berth.settings import *  # noqa: F403
from berth.settings import BERTH_STANDING_DUTIES, CELERY_BEAT_SCHEDULE

BERTH_STANDING_DUTIES = {name: duty for name, duty in BERTH_STANDING_DUTIES.items() if name != "watch"}
CELERY_BEAT_SCHEDULE = {name: entry for name, entry in CELERY_BEAT_SCHEDULE.items() if name != "watch"}
