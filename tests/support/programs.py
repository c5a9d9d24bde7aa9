"""The outside programs that some tests need, by the marker that those tests carry."""

import os
import shutil

from tests.support import controlplane


def chromium():
    names = (os.environ.get("BERTH_TEST_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def missing_for(marker):
    if marker == "browser":
        return [] if chromium() else ["chromium"]
    if marker == "controlplane":
        return controlplane.missing_programs()
    return []
