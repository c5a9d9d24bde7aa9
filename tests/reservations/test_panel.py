import time_machine
from django.template import Context, Template

from tests.reservations.conftest import NIGHTS, in_hours, reserve
from tests.support.lab import later


def panel(lab, user):
    return Template("{% load pages %}{% reservation_panel %}").render(Context({"user": lab.user(user)}))


def test_nothing_is_drawn_without_a_reservation_to_come(site):
    assert panel(site, "owner").strip() == ""
    reserve(site, endsAt=in_hours(1))
    assert "Reserved now" in panel(site, "owner")
    with later(3601):
        assert panel(site, "admin").strip() == ""


@time_machine.travel("2027-01-05T06:00Z")
def test_the_panel_says_what_is_reserved_when_and_for_whom(site):
    reserve(site, name="<b>paper</b>", deviceType="T4", count=2, recurrence=NIGHTS)
    ours, theirs = panel(site, "owner"), panel(site, "outsider")
    for words in (
        "&lt;b&gt;paper&lt;/b&gt;",
        "Any 2 nodes of T4",
        "Upcoming",
        '<time datetime="2027-01-05T12:00:00+00:00">',
        "Mon–Wed, 20:00 to 08:00 the next day (Asia/Shanghai)",
    ):
        assert words in theirs
    assert ("Project vision" in ours, "Another project" in theirs, "vision" in theirs) == (True, True, False)
