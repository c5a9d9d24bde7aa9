import re
from datetime import UTC, datetime, timedelta
from html import unescape
from zoneinfo import ZoneInfo

from berth.demo.history import usage_seed
from jobs.models import Job
from quotas.models import Allocation
from tests.usage.steps import held, open_client, results
from usage.periods import Step
from web.charts import Chart, Series


def test_days_are_the_viewers_unless_a_zone_is_named(lab):
    held(lab, "2026-03-01T20:00", "2026-03-01T23:00")
    browser, day = open_client(lab), {"since": "2026-03-02", "until": "2026-03-02"}
    browser.cookies["berth_zone"] = "Asia/Shanghai"
    assert browser.get("/usage", day).context["total"].device_hours == 3
    assert "No job ran" in browser.get("/usage", day | {"timeZone": "UTC"}).text
    browser.cookies["berth_zone"] = "nowhere"
    assert "No job ran" in browser.get("/usage", day).text


def test_a_bad_period_is_explained_beside_the_form(lab):
    reply = open_client(lab).get("/usage", {"since": "2026-03-02", "until": "2026-03-01", "project": "<b>"})
    assert reply.status_code == 400
    assert "The period must end after it begins." in reply.text
    assert "<b>" not in reply.text


def test_the_demos_history_fills_the_page_and_adds_no_job(lab):
    usage_seed()
    assert not Allocation.objects.exists()  # A real cluster gets no demo history.
    lab.set_cluster(simulated=True)
    usage_seed()
    assert not Job.objects.exists()
    assert not Allocation.objects.filter(closed_at=None).exists()
    trends = results(lab, "trends")
    assert len(trends) > 50
    assert all(row["utilisation"] + row["fragmentation"] <= 1.00001 for row in trends)

    for user in ("owner", "manager", "admin"):
        browser = open_client(lab, user)
        page = browser.get("/usage", {"project": "vision"}).text
        assert page.count('class="plot"') == 5
        assert (">teammate<" in page, "powered down" in page) == (user != "owner", user == "admin")
        downloads = re.findall(r'href="([^"]*\.csv[^"]*)"', page)
        assert {browser.get(unescape(address)).status_code for address in downloads} == {200}
    today = datetime.now(UTC).date()
    for days in (0, 1, 6, 89, 400, 3000):
        assert browser.get("/usage", {"since": today - timedelta(days=days)}).status_code == 200


def test_a_chart_leaves_gaps_open_and_stacks_columns():
    edges = [datetime(2026, 3, day, tzinfo=UTC) for day in range(1, 6)]
    about = ("id", "title", edges, ZoneInfo("UTC"), Step.DAY)
    line = Chart(*about, [Series("a", [1, None, 2, 4])], str)
    assert line.marks()[1][1] == "M0.00 75.00H25.00M50.00 50.00H75.00V0.00H100.00"
    assert [row["when"] for row in line.rows()] == ["Mar 1", "Mar 3", "Mar 4"]
    stacked = Chart(*about, [Series("a", [3, 0, 0, 0]), Series("b", [3, 0, 0, 0])], str, columns=True)
    assert [path.split("H")[0] for _, path in stacked.marks()] == ["M3.50 100.00v-50.00", "M3.50 50.00v-50.00"]
