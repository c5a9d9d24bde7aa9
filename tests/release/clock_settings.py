"""Berth's own settings, with the clock set to the time at which the release's data was written."""

import os
import time

import time_machine

from berth.settings import *  # noqa: F403

if frozen := os.environ.get("BERTH_TEST_FROZEN_AT"):
    time_machine.travel(float(frozen), tick=False).start()
else:
    time_machine.travel(time.time() + float(os.environ["BERTH_TEST_CLOCK_OFFSET"])).start()
