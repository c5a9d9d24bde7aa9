"""What needs no server."""

import re
import subprocess
import sys
from pathlib import Path

from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

import berth_client
from berth_client.cli.parameters import parse_seconds
from berth_client.fields import JobFields, api_name
from core.units import parse_duration
from jobs.spec.serializers import JobBody

SOURCE = Path(berth_client.__file__).parent


def test_the_keywords_are_the_apis_fields():
    assert set(map(api_name, JobFields.__annotations__)) == set(JobBody().fields)


def test_times_mean_what_they_do_in_the_form():
    typed = ["90m", "1.5h", "2d12h", "1:30:00", "45s"]
    assert list(map(parse_seconds, typed)) == list(map(parse_duration, typed))


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "berth_client", "--help"]
    imported = set(
        re.findall(r"\| +(\w+)$", subprocess.run(command, capture_output=True, text=True).stderr, re.MULTILINE)
    )
    assert imported & {"typer", "httpx", "rich", "django"} == {"typer"}


def test_every_sentence_is_translated():
    with (SOURCE / "locale/zh_Hans/LC_MESSAGES/berth.po").open("rb") as file:
        catalogue = read_po(file)
    assert {each[2] for each in extract_from_dir(SOURCE)} == {each.id for each in catalogue if each.id and each.string}
    assert list(catalogue.check()) == []
