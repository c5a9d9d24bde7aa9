"""Files as people save them."""

import json

import pytest
import yaml
from django.core.management import CommandError, call_command

from accounts.models import Project, User
from core.parsing.documents import SITE_FILE_LIMITS
from resources.models import DeviceType

SITE = """\
# 实验室
clusters: [{name: main}]
deviceTypes: [{name: T4, resource: nvidia.com/gpu}]
projects:
  - name: vision
    cluster: main
    quotas: {T4: 8}
"""


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(SITE.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(SITE.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(SITE.encode("utf-16"), id="UTF-16"),
        pytest.param(SITE.encode("utf-16-be"), id="UTF-16 without a mark"),
        pytest.param(SITE.encode("gbk"), id="GBK comment"),
        pytest.param(json.dumps(yaml.safe_load(SITE), indent="\t"), id="JSON with tabs"),
        pytest.param(json.dumps(yaml.safe_load(SITE), separators=(",", ":")), id="JSON on one line"),
        pytest.param(SITE.replace("8", "8.0"), id="8.0"),
        pytest.param(SITE.replace("8", "0.8E+01"), id="exponent"),
        pytest.param(SITE.replace("8", '"8"'), id="quoted number"),
        pytest.param(f"---\n{SITE}---\n", id="document markers"),
        pytest.param(SITE.replace("{T4: 8}", "{<<: {T4: 1}, T4: 8}"), id="merge"),
    ],
)
def test_every_way_of_saving_the_file_gives_the_same_result(apply, content):
    apply(SITE)
    assert apply(content) == "Nothing changed.\n"


def test_text_stays_text(apply):
    apply(
        "users: [{name: no}, {name: 007}, {name: 1e3}]\n"
        "deviceTypes: [{name: 3090, resource: a.b/c, nodeSelector: {on: true, rack: 010, driver: 1.10}}]\n"
        "clusters: [{name: main}]\n"
        "projects: [{name: 2026-01-01, cluster: main, description: 12:00:00, quotas: {3090: 1}}]\n"
    )
    assert set(User.objects.values_list("username", flat=True)) == {"no", "007", "1e3"}
    assert DeviceType.objects.get(name="3090").node_selector == {"on": "true", "rack": "010", "driver": "1.10"}
    assert Project.objects.get(name="2026-01-01").description == "12:00:00"


def test_a_gbk_file_is_read_as_gbk(apply):
    apply("users: [{name: 研究员}]".encode("gbk"))
    assert User.objects.get().username == "研究员"


def test_json_escapes_of_a_rare_character_are_joined(apply):
    apply({"users": [{"name": "𠮷"}]})
    assert User.objects.get().username == "𠮷"


def _alias_bomb():
    levels = (f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(9))
    return "\n".join(["k0: &k0 [x]", *levels])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("# nothing\n", "The file is empty"),
        ("- a\n", "line 1: Expected keys with values"),
        ("users: []\nusers: []\n", "line 2: users: This key is also on line 1"),
        ("users:\n\t- name: a\n", "line 2: YAML does not allow a tab"),
        ("users: []\n---\nusers: []\n", "line 3: A second document"),
        ("users: [{name:a}]", "a plain colon and a space"),
        (SITE.replace("name: vision", "name:\u00a0vision"), "U+00A0 with a plain space"),
        ('// ours\n{\n"users": []}', "line 1: This is not valid JSON: it allows no comments"),
        (f"```yaml\n{SITE}```\n", "line 1: This is not valid YAML: found character '`'"),
        (SITE.replace("main}", "main, overcommitFactor: NaN}"), "Expected a number such as 1.2, up to 1000000"),
        (SITE.replace("8", "{devices: 8, core: 1}"), "line 7: projects[0].quotas.T4.core: Unknown field. Did you mean"),
        (SITE.replace("8", "{devices: 8, cores: }"), "quotas.T4.cores: Expected a whole number"),
        ("users: *missing", "undefined alias"),
        ("users: [{name: !secret a}]", "Tags such as !secret"),
        ('users: [{name: "\\U99999999"}]', "escape"),
        pytest.param(b"users: [{name: a\x81\xff}]\n", "users[0].name: This text is not UTF-8", id="no encoding"),
        pytest.param(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0" + bytes(range(256)), "control character", id="picture"),
        ("users: []\n\x1a", "line 2: There is a control character"),
        ('{"users": [\n{"name": "a"}\n{"name": "b"}]}', "line 3: This is not valid JSON"),
        (SITE.replace("8", "1.000"), "Expected a whole number"),
        ("users: &self [*self]", "holds too much"),
        pytest.param(_alias_bomb(), "holds too much", id="aliases of aliases"),
        pytest.param("[" * 5000, "nested more than", id="deep"),
        pytest.param("#" * (SITE_FILE_LIMITS.bytes + 1), "larger than 2048 KiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(refused, content, expected):
    assert expected in refused(content)[0]


def test_a_missing_file_is_named(db, tmp_path):
    with pytest.raises(CommandError, match="No such file"):
        call_command("apply", str(tmp_path / "missing.yaml"))
