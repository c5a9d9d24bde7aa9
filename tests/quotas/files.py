import io
import zipfile

import openpyxl

HEADINGS = "project,user,deviceType,limit,memberDefault\n"


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def archive(name, content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr(name, content)
    return packed.getvalue()
