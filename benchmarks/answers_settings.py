"""These settings add the baseline route, and disable the tasks that need Volcano Jobs, which this benchmark lacks."""

from berth.settings import *  # noqa: F403

ROOT_URLCONF = "benchmarks.answers_urls"
BERTH_DISABLED_TASKS = ("track", "sweep", "keep_logs", "pack_logs", "mirror")
