"""Imitates a browser's tab, which keeps a page as it was rendered and sends what its forms hold."""

from html.parser import HTMLParser

from django.test import Client


class Tab(HTMLParser):
    def __init__(self, user, path):
        super().__init__()
        self.client = Client(enforce_csrf_checks=True)
        self.client.force_login(user)
        self.path = path
        self._show(self.client.get(path))

    def form(self, having):
        """Returns what the first form with a field of this name, or with this (name, value), would send."""
        name, value = having if isinstance(having, tuple) else (having, None)
        return next(dict(each) for each in self.forms.values() if name in each and value in (None, *each[name]))

    def post(self, data, follow=True):
        """Posts the data, while the tab goes on showing the same page."""
        client = Client(enforce_csrf_checks=True)
        client.cookies.update(self.client.cookies)
        return client.post(self.path, data, follow=follow)

    def send(self, changes, having=None):
        """Types into a form and sends it. None unticks a box. The tab then shows the reply."""
        data = self.form(having or next(iter(changes))) | changes
        return self._show(self.post({name: value for name, value in data.items() if value is not None}))

    def value(self, name):
        return self.form(name)[name]

    def _show(self, reply):
        assert reply.status_code == 200
        self.text, self.forms, self._form, self._open = reply.text, {}, None, None
        self.reset()
        self.feed(self.text)
        return self.text

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form":
            self._form = attributes.get("id") or len(self.forms)
            self.forms.setdefault(self._form, {})
        elif tag == "option" and self._open is not None:
            if "selected" in attributes or not (self._open or self._multiple):
                self._open[:] = [*(self._open if self._multiple else []), attributes.get("value", "")]
        elif tag == "button" and attributes.get("name") == "_save":  # The admin's Save button is the one pressed.
            self.forms.setdefault(attributes.get("form", self._form), {})["_save"] = [""]
        elif tag in ("input", "select", "textarea") and "name" in attributes and "disabled" not in attributes:
            values = self.forms.setdefault(attributes.get("form", self._form), {}).setdefault(attributes["name"], [])
            if tag != "input":
                self._open, self._multiple = values, "multiple" in attributes
            elif attributes.get("type") in ("checkbox", "radio"):
                values += [attributes.get("value", "on")] if "checked" in attributes else []
            else:
                values.append(attributes.get("value") or "")

    def handle_data(self, text):
        if self._open is not None and self.lasttag == "textarea":
            self._open.append(text.removeprefix("\n").replace("\n", "\r\n"))

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None
