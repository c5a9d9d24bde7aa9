import pkgutil

import pytest

from tests.drill.crashpoints import POINTS
from tests.support.servers import MariaDB

# This has one crash in each phase, and one fault in each part of the stack.
KINDS = [
    "kill -9 at submit: done, not answered",
    "kill -9 at admit: quota charged, no attempt",
    "kill -9 at create: created, UID not stored",
    "kill -9 at finish: quota released, not committed",
    "kill -9 beat",
    "kill -9 collector",
    "Redis flushed",
    "database kill -9",
    "create times out but succeeded",
]


@pytest.mark.drill
def test_no_job_is_lost_or_doubled_and_nothing_is_left_behind(tmp_path):
    from tests.drill.runner import run_drill  # This import needs MySQLdb.

    report = run_drill(tmp_path, MariaDB(), jobs=45, faults=len(KINDS), seed=1, kinds=KINDS)
    assert not any(report.violations.values()), f"{report}\nThe logs are in {tmp_path}"
    assert report.fired.total() == len(KINDS), str(report)
    assert {row.state for row in report.observed.jobs} == {"succeeded", "failed", "cancelled"}
    assert report.observed.told_now, str(report)
    assert any(each.latest for each in report.observed.sightings), str(report)


def test_every_point_names_functions_that_exist():
    """A rename would otherwise show only when the drill starts."""
    for point in POINTS.values():
        assert callable(pkgutil.resolve_name(point.within))
        assert callable(pkgutil.resolve_name(point.step))
