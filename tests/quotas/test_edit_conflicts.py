import pytest

from quotas.models import MemberQuota
from tests.jobs.test_admission import at_once
from tests.support.cluster_objects import node
from tests.support.tabs import Tab

ROW = ("user", "owner")


@pytest.fixture
def tabs(lab):
    lab.load(node("a"), node("b", pool="A100"))
    return Tab(lab.user("manager"), "/quotas"), Tab(lab.user("admin"), "/quotas?project=vision")


def quotas():
    return dict(MemberQuota.objects.values_list("device_type__name", "devices"))


def test_a_row_keeps_another_managers_edit(tabs):
    tabs[0].send({"quotas.T4": "2"}, ROW)
    tabs[1].send({"quotas.A100": "3"}, ROW)
    assert quotas() == {"T4": 2, "A100": 3}


def test_of_two_edits_of_one_quota_the_second_is_refused_once(transactional_db, tabs):
    at_once(lambda: tabs[0].send({"quotas.T4": "1"}, ROW), lambda: tabs[1].send({"quotas.T4": "2"}, ROW))
    stored = quotas()["T4"]
    loser = tabs[2 - stored]
    assert f"changed to “{stored}” after you opened the page" in loser.text
    loser.send({}, ROW)
    assert quotas() == {"T4": 3 - stored}


def test_a_damaged_form_changes_nothing(tabs):
    assert tabs[0].post(tabs[0].form(ROW) | {"quotas.T4": "1", "shown": "["}).status_code == 400
    assert quotas() == {}
