import re

import pytest

from accounts.secrets import secret_set
from jobs.models import JobTemplate
from tests.web.test_form import form

pytestmark = pytest.mark.usefixtures("two_nodes")


def test_what_is_saved_from_the_form_fills_it_in_again(visit):
    fields = form(devicesPerNode=4, name="", env="A=b", timeLimitSeconds="90m", templateName="<b>base")
    assert "The template &lt;b&gt;base is saved." in visit().post("/templates/save", fields).text
    reply = visit().get(f"/templates/{JobTemplate.objects.get().pk}")
    assert reply.context["picker"].size.devices == 4
    assert {"name": "", "env": "A=b", "timeLimitSeconds": "1h 30m"}.items() <= reply.context["draft"].values.items()
    assert visit("teammate").get(f"/templates/{JobTemplate.objects.get().pk}").status_code == 404


def test_a_template_from_before_a_field_existed_still_opens(visit):
    visit().post("/templates/save", form(templateName="old"))
    template = JobTemplate.objects.get()
    del template.job["retries"]
    template.save()
    assert visit().get(f"/templates/{template.pk}").context["forecast"]["verdict"] == "starts_now"


def test_nothing_is_saved_without_a_name_or_with_a_mistake(visit):
    assert "may not be blank" in visit().post("/templates/save", form()).text
    assert "<strong>CPU</strong>" in visit().post("/templates/save", form(templateName="x", cpu="lots")).text
    assert not JobTemplate.objects.exists()


def test_replace_it_applies_only_to_the_template_that_it_was_offered_for(visit):
    def save(name, **fields):
        return visit().post("/templates/save", form(templateName=name, **fields)).text

    save("A")
    save("B")
    ticked = re.search(r'name="templateReplace"(?: value="(.*?)")?', save("A"))[1] or "on"
    assert "There is a template named B already." in save("B", command="new", templateReplace=ticked)
    assert "is saved" in save("A", command="new", templateReplace=ticked)
    assert {each.name: each.job["command"] for each in JobTemplate.objects.all()} == {"A": "new", "B": "sleep 1"}


def test_what_someone_else_wrote_gets_none_of_the_users_secrets_unasked(lab, visit):
    for user in ("owner", "teammate"):
        secret_set(user=lab.user(user), name="HF_TOKEN", value="hush")
    fields = {"gitRepository": "https://example.com/a.git", "gitSecret": "HF_TOKEN"}
    visit().post("/templates/save", form(templateName="ours", templateShared="on", secrets="HF_TOKEN", **fields))
    job = lab.submit(secrets=["HF_TOKEN"], **fields)
    for path in (f"/templates/{JobTemplate.objects.get().pk}", f"/jobs/{job}/clone"):
        own, theirs = visit().get(path), visit("teammate").get(path)
        assert [own.context["draft"].get(name) for name in ("secrets", "gitSecret")] == ["HF_TOKEN"] * 2
        assert [theirs.context["draft"].get(name) for name in ("secrets", "gitSecret")] == [""] * 2
        assert "It asks for your secrets HF_TOKEN. Someone else wrote it" in theirs.text


def test_a_teammate_cannot_delete_a_shared_template(visit):
    visit().post("/templates/save", form(templateName="ours", templateShared="on"))
    path = f"/templates/{JobTemplate.objects.get().pk}/delete"
    assert "Only its author or a manager" in visit("teammate").post(path, follow=True).text
    assert "No templates yet" in visit().post(path, follow=True).text
