import pytest
from django.core.exceptions import ValidationError

from quotas.import_export.columns import read_quota_table
from quotas.import_export.tables import TableError, parse_count
from tests.quotas.files import HEADINGS, archive, workbook

CLEAN = f"{HEADINGS}视觉,,T4,8,4\n视觉,张三,T4,2,\n"
CELLS = [HEADINGS.strip().split(","), ["视觉", None, "T4", 8.0, 4], ["视觉", "张三", "T4", "2"]]

SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le", "utf-16-be")},
    "semicolons": CLEAN.replace(",", ";").encode(),
    "sep line": f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "title and empty rows": ("Quotas, by project\n\n" + CLEAN.replace("\n", "\n,,,,\n\n")).encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "short rows": CLEAN.replace("2,\n", "2").encode(),
    "letter case": CLEAN.replace(HEADINGS, "PROJECT,User,Device Type,Limit,member_default\n").encode(),
    "chinese headings": CLEAN.replace(HEADINGS, "项目,用户,设备类型,上限,成员默认上限\n").encode("gbk"),
    "headings again": CLEAN.replace("4\n视", f"4\n{HEADINGS}视").encode(),
    "xlsx": workbook(quotas=CELLS),
    "xlsx, indented": workbook(notes=[["Read me"]], quotas=[["Title"], [], *([None, *row] for row in CELLS)]),
}

REFUSED = {
    "empty": (b"", "The file is empty."),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "This is n"),
    "xls": (b"\xd0\xcf\x11\xe0\xa1\xb1", "an old .xls file"),
    "cut short": (SAVED["xlsx"][:900], "it is damaged"),
    "other zip": (archive("a.txt", "a"), "not an XLSX workbook"),
    "zip bomb": (archive("a.xml", b" " * 30_000_000), "too large once unpacked"),
    "huge": (b"x" * 3_000_000, "larger than 2 MiB"),
    "too long": ((HEADINGS + "a,,b,1\n" * 20_000).encode(), "more than 20000 rows"),
    "no headings": (b"vision,,T4,8\n", "Row 1: No row has the headings project, user, deviceType, limit."),
    "misspelt": (b"Title\nproject,usr,deviceType,limit\na,b,c,1", "Row 2: These headings are missing: user."),
    "twice": (b"project,user,deviceType,limit,LIMIT\na,b,c,1,2", "Row 1: The column limit is there twice."),
    "no rows": (HEADINGS.encode(), "Row 1: There are no rows"),
    "stray": (f"{HEADINGS}\na,,b,1,2,3".encode(), "Row 3: A value stands under no heading."),
    "open quote": (f'{HEADINGS}a,,b,1,"2\na,c,b,1,\n'.encode(), "Row 2: A quotation mark is not closed."),
    "two sheets": (workbook(old=CELLS, new=CELLS), "Several sheets hold quotas: old, new."),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_is_read_however_it_was_saved(name):
    table = read_quota_table(SAVED[name])
    assert [list(cells.values()) for _, cells in table.rows] == [
        ["视觉", "", "T4", "8", "4"],
        ["视觉", "张三", "T4", "2", ""],
    ]
    assert table.ignored_columns == []


def test_an_accent_is_not_taken_for_chinese():
    assert read_quota_table(f"{HEADINGS}a,Müller,b,1".encode("cp1252")).rows[0][1]["user"] == "Müller"


def test_a_stray_nul_is_left_for_its_row_to_report():
    assert read_quota_table(f"{HEADINGS}a,b\0,c,1".encode()).rows[0][1]["user"] == "b\0"


def test_a_formula_without_a_result_is_not_an_empty_cell():
    assert read_quota_table(workbook(quotas=[CELLS[0], ["a", "b", "c", "=2*4"]])).rows[0][1]["limit"] == "=2*4"


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(name):
    content, cause = REFUSED[name]
    with pytest.raises(TableError) as caught:
        read_quota_table(content)
    assert cause in caught.value.message


@pytest.mark.parametrize(
    ("texts", "number"),
    [(["8", "8.0", "8,00", "+8", "08", "\uff18"], 8), (["1 000", "1\xa0000", "1,000.00", "1.000,0", "1E+03"], 1000)],
)
def test_numbers_are_read_as_spreadsheets_spell_them(texts, number):
    assert list(map(parse_count, texts)) == [number] * len(texts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-1", "negative"),
        ("2,5", "not a whole number"),
        ("1,000", "two ways"),
        ("8.000", "two ways"),
        *((text, "not a number") for text in ("NaN", "1e999999", "8 GPUs", "1 2", "9" * 5000)),
    ],
    ids=lambda text: text[:20],
)
def test_a_doubtful_number_is_not_guessed(text, cause):
    with pytest.raises(ValidationError, match=cause):
        parse_count(text)
