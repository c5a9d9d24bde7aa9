"""Berth's settings, with one more route. That benchmark's jobs have no Volcano Jobs for the tracker to follow."""

from berth.settings import *  # noqa: F403

ROOT_URLCONF = "benchmarks.answers_urls"
BERTH_DISABLED_TASKS = ("track", "sweep", "keep_logs", "pack_logs", "mirror")
