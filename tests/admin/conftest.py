import pytest
from django.urls import reverse

from tests.support.cluster_objects import node


def address(row, page="change"):
    """Returns the URL of a row's page, or of a model's."""
    arguments = [] if isinstance(row, type) else [row.pk]
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_{page}", args=arguments)


class Console:
    """An administrator at the admin pages."""

    def __init__(self, client):
        self.client = client

    def text(self, row, page="change"):
        reply = self.client.get(address(row, page))
        assert reply.status_code == 200
        return reply.text

    def save(self, row, changes):
        """Send the row's form, or a model's form for adding, as a browser would after these changes."""
        path = address(row, "add" if isinstance(row, type) else "change")
        page = self.client.get(path).context
        forms = [page["adminform"].form]
        for inline in page["inline_admin_formsets"]:
            forms += [inline.formset.management_form, *inline.formset.forms]
        return self._send(path, forms, changes)

    def edit_list(self, model, changes):
        path = address(model, "changelist")
        formset = self.client.get(path).context["cl"].formset
        return self._send(path, [formset.management_form, *formset.forms], {"_save": "Save", **changes})

    def _send(self, path, forms, changes):
        data = {field.html_name: field.value() for form in forms for field in form} | changes
        return self.client.post(path, {name: each for name, each in data.items() if each is not None}, follow=True)

    def act(self, action, *rows):
        data = {"action": action, "_selected_action": [row.pk for row in rows]}
        return self.client.post(address(type(rows[0]), "changelist"), data, follow=True)


@pytest.fixture
def console(lab, client):
    lab.load(node("n1"), node("n2", cordoned=True))
    client.force_login(lab.user("admin"))
    return Console(client)
