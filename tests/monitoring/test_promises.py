import pytest

from tests.monitoring.test_metrics import figures
from tests.support.cluster_objects import node
from tests.usage.steps import open_client


@pytest.mark.django_db(transaction=True)
def test_the_metrics_and_the_usage_report_count_verdicts_and_promises(lab, metrics_token):
    lab.load(node("a"))
    running = lab.start(8, user="teammate", timeLimitSeconds=3600)
    waiting = lab.submit(8)
    lab.step()
    lab.set_quota(4, user="owner")
    lab.step()
    lab.set_quota(8, user="owner")
    lab.step()
    lab.post(f"/jobs/{running}/cancel", user="admin")
    lab.run_until(waiting, "running")
    assert {name: count for name, count in figures("promises_total").items() if count} == {
        "kept": 1,
        "quota_lowered": 1,
    }

    report = lab.get("/usage/starts").json()
    assert report["startsNow"] == {"total": 1, "held": 1, "failed": {}}
    assert report["promises"] == {"total": 2, "held": 1, "failed": {"quota_lowered": 1}}
    assert "main,T4,promise,quota_lowered,1" in lab.get("/usage/starts.csv").text
    assert all(
        words in open_client(lab).get("/usage").text for words in ("1 of 2", "50 %", "100 %", "A quota was lowered.")
    )
    assert lab.get("/usage/starts", "outsider").json()["results"] == []
    assert lab.get("/usage/starts", until="2026-01-01").json()["promises"]["total"] == 0
