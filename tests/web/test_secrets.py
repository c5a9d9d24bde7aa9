import pytest
from django.views.debug import ExceptionReporter

from accounts.secrets import secret_set, secrets_reveal

VALUE = "not-for-anyones-eyes"


def test_a_secret_is_added_replaced_and_deleted_without_being_shown(lab, visit):
    client = visit()
    client.post("/secrets", {"name": "KEY", "value": "first"})
    reply = client.post("/secrets", {"name": "KEY", "value": f"{VALUE}\r\nline 2\r\n"}, follow=True)
    assert "<code>KEY</code>" in reply.text
    assert VALUE not in reply.text
    assert secrets_reveal(user_id=lab.user().pk, names=["KEY"]) == {"KEY": f"{VALUE}\nline 2\n".encode()}
    assert "No secrets yet" in client.post("/secrets/KEY/delete", follow=True).text


@pytest.mark.parametrize(
    ("name", "value", "at_fault"),
    [("lower", VALUE, "name"), ("KEY", VALUE * 1000, "value"), ("KEY", "", "value")],
    ids=["name", "too long", "empty"],
)
def test_a_refused_value_is_not_echoed(lab, visit, name, value, at_fault):
    reply = visit().post("/secrets", {"name": name, "value": value})
    assert list(reply.context["errors"]) == [at_fault]
    assert VALUE not in reply.text
    assert not lab.user().secrets.exists()


def test_anothers_secret_is_neither_listed_nor_deleted(lab, visit):
    secret_set(user=lab.user("teammate"), name="THEIRS", value=VALUE)
    assert "THEIRS" not in visit("admin").get("/secrets").text
    assert visit("admin").post("/secrets/THEIRS/delete").status_code == 404


def test_an_error_report_leaves_the_value_out(visit, monkeypatch):
    monkeypatch.setattr("accounts.secrets._cipher", lambda: 1 / 0)
    reply = visit(raise_request_exception=False).post("/secrets", {"name": "KEY", "value": VALUE})
    report = ExceptionReporter(reply.wsgi_request, *reply.exc_info).get_traceback_html()
    assert "ZeroDivisionError" in report
    assert VALUE not in report
