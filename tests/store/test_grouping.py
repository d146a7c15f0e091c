import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pacsnode.store.ingest.fast_path import GroupCommit
from tests.support.tools import wait_for


def behind_a_flush(then):
    """Three items that come during the commit of a first: their futures, and the groups made."""
    flushed, groups = threading.Event(), []

    def commit(items):
        groups.append(sorted(items))
        return then(items) if flushed.is_set() else [flushed.wait()]

    group = GroupCommit(commit)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(group.submit, 0)
        wait_for(lambda: groups, "the first commit")
        others = [pool.submit(group.submit, number) for number in (1, 2, 3)]
        wait_for(lambda: len(group._waiting) == 3, "the others")
        is_any_answered = any(each.done() for each in (first, *others))
        flushed.set()
    assert first.result()
    assert not is_any_answered
    return others, groups


def test_those_that_wait_share_a_commit_and_each_gets_its_own_answer():
    others, groups = behind_a_flush(lambda items: [each != 2 for each in items])
    assert groups == [[0], [1, 2, 3]]
    assert [each.result() for each in others] == [True, False, True]


def test_nobody_in_a_failed_commit_hears_success():
    others, _ = behind_a_flush(lambda _: 1 / 0)
    (failed,) = (each for each in others if each.exception())
    with pytest.raises(ZeroDivisionError):
        failed.result()
    assert [each.result() for each in others if each is not failed] == [False, False]
