import re
from pathlib import Path

import pytest
from babel.messages.pofile import read_po
from django.conf import settings

from tests.support.cluster_objects import node, pod
from tests.support.lab import job_body


@pytest.fixture(scope="module")
def messages():
    with Path(settings.LOCALE_PATHS[0], "zh_Hans/LC_MESSAGES/django.po").open("rb") as catalogue:
        return [message for message in read_po(catalogue) if message.id]


def texts(value):
    return [value] if isinstance(value, str) else list(value)


def test_every_message_is_translated(messages):
    assert messages
    assert [message.id for message in messages if message.fuzzy or not all(texts(message.string))] == []


def test_translations_keep_their_placeholders(messages):
    def placeholders(value):
        return set(re.findall(r"%\(\w+\)s|\{\w+\}", " ".join(texts(value))))

    assert [message.id for message in messages if placeholders(message.id) != placeholders(message.string)] == []


def test_a_stored_reason_is_read_in_the_readers_language(lab):
    lab.load(node("a"), pod("p", "a", gpu=3))
    path = f"/api/v1/jobs/{lab.submit(6)}"
    reply = lab.client().get(path, headers={"Accept-Language": "zh-CN"}).json()
    assert reply["reasons"][0]["message"] == "没有合适的节点空闲 6 块 GPU，单个节点最多空闲 5 块。"


def test_errors_are_translated_and_codes_are_not(lab):
    reply = lab.post("/jobs", job_body(cpu="many"), **{"Accept-Language": "zh-Hans"}).json()
    assert (reply["code"], reply["errors"][0]["message"]) == ("invalid", "请填写 CPU 数量，例如 8、1.5 或 500m。")
