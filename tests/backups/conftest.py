import io

import pytest
from django.core.management import call_command


def admin(*arguments):
    call_command(*map(str, arguments), stdout=(output := io.StringIO()))
    return output.getvalue()


def lose_the_database():
    call_command("flush", interactive=False, verbosity=0, inhibit_post_migrate=True)


@pytest.fixture
def stopped_site(monkeypatch):
    """Spares `reconcile` its seconds of waiting for signs of a running Berth. The lab's tasks never run beside it."""
    monkeypatch.setattr("berth.management.commands.reconcile.tasks_are_running", lambda: False)
    monkeypatch.setattr("jobs.restore.heartbeat.BEAT_SECONDS", 0.01)


@pytest.fixture
def use_new_home(settings, tmp_path, monkeypatch):
    """Gives Berth a new, empty home with a generated key and its logs, as on another machine."""

    def move(name):
        settings.BERTH_HOME = home = tmp_path / name
        home.mkdir()
        settings.SECRET_KEY = f"the-key-of-{name}"
        (home / "secret-key").write_text(settings.SECRET_KEY)
        logs = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": home / "logs"}}
        settings.STORAGES = settings.STORAGES | {"logs": logs}
        return home

    monkeypatch.delenv("BERTH_SECRET_KEY", raising=False)
    move("first")
    return move
