"""Every format turns bytes into text in the same way."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.demo.dumps import read_dump
from core.parsing.documents import read_document
from core.parsing.text import UNDECODABLE, decode_text
from jobs.importing.job_file import parse_job_file
from quotas.import_export.columns import read_quota_table
from tests.importing.helpers import read, script

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
HEADINGS = "project,user,deviceType,limit\n"


def dump(label):
    node = {"kind": "Node", "metadata": {"name": "a", "labels": {"room": label}}}
    return json.dumps({"items": [node]}, ensure_ascii=False, indent=2)


# Each format has a function that writes a name into a file, and one that reads it back.
FORMATS = {
    "site file": (
        "users:\n  - name: {}\n".format,
        lambda content: read_document(content).at("users").value[0].at("name").value,
    ),
    "job file": (
        "name: {}\ncommand: python train.py\n".format,
        lambda content: parse_job_file(content).job["name"],
    ),
    "Slurm script": (lambda name: script("SBATCH", f"-J {name}"), lambda content: read(content).job["name"]),
    "PBS script": (lambda name: script("PBS", f"-N {name}"), lambda content: read(content).job["name"]),
    "quota file": (
        lambda name: f"{HEADINGS}vision,{name},T4,2\n",
        lambda content: read_quota_table(content).rows[0][1]["user"],
    ),
    "cluster dump": (dump, lambda content: read_dump(content).nodes[0]["metadata"]["labels"]["room"]),
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, encoding) for name in ("plain", "欧阳娜娜") for encoding in UNICODE),
        *((name, "gbk") for name in ("黄", "张三", "陈静", "买买提·艾力")),
        *((name, "cp1252") for name in ("Müller", "José")),
    ],
)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_name_survives_in_every_format_and_encoding(kind, name, encoding, line_end):
    write, read_back = FORMATS[kind]
    assert read_back(write(name).replace("\n", line_end).encode(encoding)) == name


@pytest.mark.parametrize(("name", "encoding"), [("张三", "gbk"), ("Müller", "cp1252"), ("张三", "utf-8")])
def test_one_name_in_a_large_file_is_read_correctly(name, encoding):
    text = HEADINGS + "vision,user,T4,2\n" * 333 + f"vision,{name},T4,2\n" + "vision,user,T4,2\n" * 100_000
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["€5", "ÄÖÜäöü", "echo '\x1b[31m'", "█▓▒░" * 9, "★☆★☆★", "½¼¾", "Иван", "김민수"])
def test_unusual_utf8_is_read_as_utf8(text):
    assert decode_text(f"# {text}\n".encode()) == f"# {text}\n"


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.text(st.characters(categories=["L", "M", "N", "P", "S"])))
def test_any_printable_utf8_is_read_as_utf8(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize(
    "comment",
    [
        "実験室の設定。".encode("shift_jis"),
        "實驗室".encode("big5"),
        "Лаборатория".encode("cp1251"),
        "实验室配置，不要修改。".encode()[:-1],
        "实验室".encode() + "训练".encode("gbk"),
    ],
    ids=["Shift JIS", "Big5", "Windows-1251", "cut UTF-8", "mixed"],
)
@pytest.mark.parametrize("padding", [b"", b" "])
def test_a_comment_in_another_encoding_does_no_harm(comment, padding):
    assert parse_job_file(b"# " + comment + padding + b"\nname: first\nnodes: 2\n").job == {"name": "first", "nodes": 2}


@pytest.mark.parametrize("start", ["a: ", "ab: "])
def test_bytes_that_fit_no_encoding_are_marked(start):
    assert decode_text(start.encode() + b"\x81\xff") == start + UNDECODABLE * 2
