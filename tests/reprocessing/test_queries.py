"""Lists of accession numbers, and whole answers from sources that limit them."""

from datetime import date, timedelta

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pacsnode.network.query import Answer, Found, Query
from pacsnode.network.search import search
from pacsnode.problems import UsageError
from pacsnode.tables.accession_lists import read_accessions

DAY = date(2025, 1, 1)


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
        (b"A1\n1.23457E+11", "line 2: a spreadsheet has rounded"),
        (b"A1\\A2", "no backslash"),
        (b"\xd0\xcf\x11\xe0\0\0", "not a list"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, data, words):
    (path := tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(UsageError, match=words):
        read_accessions(path)


def archive(moments, limit, admits_it):
    studies = [
        Found(f"1.{number}", day=DAY + timedelta(day), second=second)
        for number, (day, second) in enumerate(moments)
    ]

    def ask(query):
        start, end = query.seconds
        found = [each for each in studies if query.accepts(each) and start <= each.second <= end]
        return Answer(found[:limit], admits_it and len(found) > limit)

    return ask


@settings(deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 86_399)), unique=True, max_size=40),
    st.integers(3, 12),
    st.booleans(),
)
def test_every_study_is_found_whether_or_not_the_source_admits_its_limit(moments, limit, admits_it):
    answer = search(archive(moments, limit, admits_it), Query(since=DAY))
    assert (len(answer.studies), answer.is_cut_short) == (len(moments), False)


@pytest.mark.parametrize("admits_it", [True, False])
def test_an_answer_that_cannot_be_divided_is_reported(admits_it):
    ask = archive([(0, 3600)] * 5 + [(1, 0)], 3, admits_it)
    assert search(ask, Query(since=DAY)).is_cut_short
