"""Lists of accession numbers, as people save them."""

import openpyxl
import pytest

from pacsnode.problems import UsageError
from pacsnode.tables.accession_lists import read_accessions


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("007\nÄ*1\n", "utf-8"),
        ("007 \r\n\r\nÄ*1\r\n007", "utf-8-sig"),
        ("007\r\nÄ*1\r\n", "utf-16"),
        ("007\rÄ*1", "cp1252"),
        ('Accession Number\r\n"007"\r\nÄ*1\r\n', "cp1252"),
        ("Name;accession_no\r\nDoe, Jo;007\r\n;\r\nRoe;Ä*1\r\n", "cp1252"),
        ("Cohort\t\r\nAccessionNumber\tAge\r\n007\t60\r\nÄ*1\t7,5\r\n", "utf-16"),
        ("accession\n\u200b007\n\ufeffaccession\nA\u0308*1\n", "utf-8"),
        ("name|accession\nSum|007\nRoe|Ä*1\nTotal|\n", "utf-8"),
        ("007,,\nÄ*1,,\n", "utf-8"),
        ("name,accession\nDoe; Jo,007\nRoe\tAl,Ä*1\n", "utf-8"),
        ('sep=;\r\naccession;age\r\n="007";60\r\n\'Ä*1;7,5\r\n', "utf-8-sig"),
    ],
)
def test_a_list_is_read_as_it_was_saved(tmp_path, text, encoding):
    (path := tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert read_accessions(path) == ["007", "Ä*1"]


def test_a_workbook_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Accession"], [7], ["A1"]):
        book.active.append(row)
    book.active["A2"].number_format = "000"
    book.save(tmp_path / "list.xlsx")
    assert read_accessions(tmp_path / "list.xlsx") == ["007", "A1"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\n\n", "no accession number"),
        (b"A1,P1\nA2,P2", "several columns"),
        (b"A1\n1.23457E+11", "line 2: .* a spreadsheet has rounded"),
        (b"A1\\A2", "no backslash"),
        (b"A1\0\0\0\x003\n", "zero bytes"),
        (b"name,accession\nDoe,\nRoe,A1", "line 2 has no accession number"),
        (b"A1\n#REF!", "line 2: .* spreadsheet's error"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, data, words):
    (path := tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(UsageError, match=words):
        read_accessions(path)


@pytest.mark.parametrize("end", ["Total", "Summe:\nMean", "Total: 3", "Total (n = 3)"])
def test_a_closing_total_is_no_accession_number(tmp_path, end):
    (path := tmp_path / "list.csv").write_text(f"accession\nSUM\nA1\nSUM-2\n{end}\n")
    assert read_accessions(path) == ["SUM", "A1", "SUM-2"]
