"""Whole answers from sources that limit them."""

from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pacsnode.network.query import FoundStudy, Query, QueryResult, search

DAY = date(2025, 1, 1)


def archive(moments, limit, admits_it):
    studies = [
        FoundStudy(f"1.{number}", day=DAY + timedelta(day), second=second)
        for number, (day, second) in enumerate(moments)
    ]

    def ask(query):
        start, end = query.seconds
        found = [each for each in studies if query.accepts(each) and start <= each.second <= end]
        return QueryResult(found[:limit], admits_it and len(found) > limit)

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
