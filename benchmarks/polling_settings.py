"""These settings run Berth without its watches, for comparison."""

from berth.settings import *  # noqa: F403

BERTH_DISABLED_TASKS = ("watch",)
