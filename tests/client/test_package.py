"""The tests of the client that need no server."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po
from django.core.exceptions import ValidationError

import berth_client
from berth_client.cli import parameters
from berth_client.cli.messages import span
from berth_client.fields import JobFields
from berth_client.records import api_name
from core import units
from core.durations import compact_duration
from jobs.spec.serializers import JobBody

SOURCE = Path(berth_client.__file__).parent


def test_the_keywords_are_the_apis_fields():
    assert set(map(api_name, JobFields.__annotations__)) == set(JobBody().fields)


def test_the_generated_modules_are_up_to_date():
    contract = Path(__file__).parents[2] / "frontend_contract"
    generate = runpy.run_path(str(contract / "generate_sdk.py"))["generate"]
    for name, text in generate(json.loads((contract / "openapi.json").read_bytes())).items():
        assert (SOURCE / name).read_text(encoding="utf-8") == text, "run frontend_contract/update"


@pytest.mark.parametrize(
    ("parse", "error"), [(parameters.parse_duration, typer.BadParameter), (units.parse_duration, ValidationError)]
)
def test_the_command_and_the_server_read_the_same_durations(parse, error):
    typed = {"90m": 5400, "90min": 5400, "12H": 43200, " 2d": 172800, "1:30:00": 5400, "1h 30m": 5400, "1.5h": 5400}
    typed |= {"1h 30min": 5400, "2d12h": 216000, "61s": 61}
    assert {text: parse(text) for text in typed} == typed
    for write in (compact_duration, lambda seconds: span(seconds, parts=4)):
        assert [parse(write(seconds)) for seconds in typed.values()] == list(typed.values())
    for unclear in ("", "90", "1:30", "1:99:00", "-1h", "h", "2 weeks", "9" * 5000 + "d"):
        with pytest.raises(error):
            parse(unclear)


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
