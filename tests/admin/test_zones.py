from datetime import UTC, datetime

import pytest

from core.audit.models import Entry
from core.zones import COOKIE


@pytest.mark.parametrize(
    ("zone", "shown"),
    [("Asia/Shanghai", "20:00:00 CST"), *((bad, "12:00:00 UTC") for bad in ("", "Mars/Olympus", "Asia", "../UTC"))],
)
def test_the_admin_shows_times_in_the_viewers_zone_and_the_api_in_utc(console, zone, shown):
    Entry.objects.update(timestamp=datetime(2027, 1, 1, 12, tzinfo=UTC))
    console.client.cookies[COOKIE] = zone
    assert f"2027-01-01 {shown}" in console.text(Entry, "changelist")
    assert console.client.get("/api/v1/audit").json()["results"][0]["at"] == "2027-01-01T12:00:00Z"
