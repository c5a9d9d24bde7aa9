"""A filled form outlasts an ended session, and reaches nobody but its author."""

import re

import pytest

from accounts.models import User
from jobs.models import Job
from tests.support.lab import later
from tests.web.test_form import form
from web.models import SavedForm
from web.saved_forms import MAX_SAVED_FORMS, RETENTION

pytestmark = pytest.mark.usefixtures("two_nodes")
TYPED = "HF_TOKEN=hf_private"


def filled(client, path="/new", **changes):
    return form(
        formOrigin=re.search(r'name="formOrigin" value="(.*?)"', client.get(path).text)[1], env=TYPED, **changes
    )


def end_session(client):
    del client.cookies["sessionid"]


def test_a_form_comes_back_once_to_its_author_in_the_same_browser(lab, visit):
    client = visit()
    fields = filled(client)
    end_session(client)
    assert client.post("/new", fields).url == "/sign-in?next=/new"
    assert "hf_private" not in f"{client.cookies}{SavedForm.objects.values().get()}"

    assert TYPED not in visit().get("/new").text
    client.force_login(lab.user())
    assert TYPED not in client.get("/new?deviceType=T4").text
    assert TYPED in client.get("/new").text
    assert (TYPED in client.get("/new").text, SavedForm.objects.count(), Job.objects.count()) == (False, 0, 0)


@pytest.mark.parametrize("path", ["/new", "/new/preview", "/templates/save", "/language"])
def test_whoever_signs_in_next_neither_sees_nor_submits_it(lab, visit, path):
    client = visit()
    fields = filled(client, templateName="mine")
    client.force_login(lab.user("teammate"))
    reply = client.post(path, fields, follow=True)
    assert (reply.redirect_chain, TYPED in reply.text, Job.objects.count()) == ([("/new", 302)], False, 0)
    client.force_login(lab.user())
    assert TYPED in client.get("/new").text


@pytest.mark.parametrize("page", ["/new", "/jobs/{}/correct"])
def test_a_form_comes_back_unsent_after_a_sign_in_from_another_tab(lab, visit, page):
    client, path = visit(enforce_csrf_checks=True), page.format(lab.submit(8))
    fields = filled(client, path, csrfmiddlewaretoken="a" * 64)  # That sign-in has replaced the token.
    reply = client.post(path, fields, follow=True)
    assert (reply.redirect_chain, TYPED in reply.text, Job.objects.get().env) == ([(path, 302)], True, {})


def test_nothing_is_saved_without_a_true_origin_or_for_a_deactivated_user(visit):
    client = visit()
    fields = filled(client)
    end_session(client)
    client.post("/new", {**fields, "formOrigin": fields["formOrigin"] + "x"})
    User.objects.update(is_active=False)
    client.post("/new", fields)
    assert not SavedForm.objects.exists()


def test_only_a_few_forms_are_saved_and_only_for_a_while(lab, visit):
    client = visit()
    for fields in [filled(client) for _ in range(MAX_SAVED_FORMS + 1)]:
        client.post("/language", {**fields, "language": "en"})
    assert SavedForm.objects.count() == MAX_SAVED_FORMS
    with later(RETENTION.total_seconds() + 1):
        assert TYPED not in client.get("/new").text
        client.post("/language", {**filled(client), "language": "en"})
    assert SavedForm.objects.count() == 1


def test_a_correction_is_saved_too(lab, visit):
    client, path = visit(), f"/jobs/{lab.submit(8)}/correct"
    reply = client.post("/language", {**filled(client, path), "language": "en"}, follow=True)
    assert (reply.redirect_chain, TYPED in reply.text, Job.objects.get().env) == ([(path, 302)], True, {})
