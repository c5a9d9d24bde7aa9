import pytest

from jobs.logs import writing
from tests.support.cluster_objects import node


@pytest.fixture
def folder(settings, tmp_path):
    storage = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": tmp_path / "logs"}}
    settings.STORAGES = {**settings.STORAGES, "logs": storage}
    return tmp_path / "logs"


@pytest.fixture
def lab(lab, folder):
    lab.load(node("a"), node("b"))
    return lab


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(writing, "FILE_BYTES", 10_000)
