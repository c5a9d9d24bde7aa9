"""An owner hears of a time limit that someone else has set."""

import json

from notices.models import Delivery


def set_limit(lab, job_id, seconds, user):
    assert lab.post(f"/jobs/{job_id}/time-limit", {"timeLimitSeconds": seconds}, user).status_code == 200
    lab.work("notify")


def test_only_someone_elses_change_is_announced(lab, mail, hook):
    job = lab.start(name="resnet")
    set_limit(lab, job, 7200, "owner")
    set_limit(lab, job, 3600, "manager")
    set_limit(lab, job, 3600, "manager")
    assert hook.events == [("job.time_limit_set", job)]
    assert mail.subjects == [f"[Berth] Job {job} has a new time limit: resnet"]
    assert mail.recipients == ["owner@example.com"]
    limit = json.loads(Delivery.objects.get(user=None).body)["data"]["timeLimit"]
    assert (limit["by"], limit["seconds"]) == ("manager", 3600)
    assert "Given a time limit of 1 h by manager." in mail.messages[0].get_content()
    assert f"Reaches the limit at: {limit['stopsAt'][:19].replace('T', ' ')} UTC" in mail.messages[0].get_content()


def test_an_array_sends_one_email(lab, mail):
    set_limit(lab, lab.submit(8, arrayIndices="0-2"), 3600, "admin")
    [message] = mail.messages
    assert "Jobs: 3" in message.get_content()
