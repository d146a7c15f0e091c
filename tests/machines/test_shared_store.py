"""The store keeps its promises on PostgreSQL. Each `Store` stands for a machine."""

import math
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from pacsnode.config import NodeSettings
from pacsnode.problems import Failed, UsageError
from pacsnode.service.heartbeat import Heartbeat, SilenceWatch
from pacsnode.store import Store, health, queues
from pacsnode.store.index.tables import Study
from pacsnode.store.index.tables.workers import Worker
from tests.support.tools import wait_for

_HOLDS_A_NAME = """
import sys
from pacsnode.config import NodeSettings
from pacsnode.store import Store

settings = NodeSettings(data_dir=sys.argv[1], database_url=input(), worker_timeout_seconds=3)
with Store.of(settings) as store, store.exclusively("chore") as is_mine:
    print(is_mine, flush=True)
    input()
    with store.writing():
        print("wrote")
"""


@pytest.fixture
def settings(postgres, tmp_path):
    return NodeSettings(data_dir=tmp_path / "data", database_url=postgres.new_database())


@pytest.fixture
def machine(settings):
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(Store.of(settings.model_copy(update=changes)))


def uids(store):
    with store.reading() as session:
        return list(session.scalars(select(Study.uid)))


def is_free(store, name):
    with store.exclusively(name) as is_mine:
        return is_mine


def test_machines_that_start_together_set_the_store_up_once(settings):
    def volume(_):
        with Store.of(settings) as store:
            return store.volume

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(volume, range(3)))) == 1


def test_no_two_writers_overlap(machine):
    stores = [machine() for _ in range(3)]
    with stores[0].writing() as session:
        session.add(Study(uid="1"))

    def count_up(store):
        with store.writing() as session:
            session.scalar(select(Study)).revision += 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count_up, stores * 30))
    with stores[0].reading() as session:
        assert session.scalar(select(Study.revision)) == 90


def test_a_writer_that_stands_still_is_ended_and_commits_nothing(machine):
    frozen, other = machine(), machine(worker_timeout_seconds=2)

    def write_across_a_freeze():
        with frozen.writing() as session:
            session.add(Study(uid="frozen"))
            session.flush()
            with other.writing() as meanwhile:
                meanwhile.add(Study(uid="other"))

    with pytest.raises(DBAPIError):
        write_across_a_freeze()
    assert uids(frozen) == ["other"]


def test_a_writer_that_is_only_slow_keeps_its_turn(machine):
    slow, other = machine(), machine(worker_timeout_seconds=2)

    def look():
        with other.writing() as session:
            return list(session.scalars(select(Study.uid)))

    with ThreadPoolExecutor(1) as pool, slow.writing() as session:
        seen = pool.submit(look)
        session.add(Study(uid="slow"))
        session.connection().execute(text("SELECT pg_sleep(2.5)"))
    assert seen.result() == ["slow"]


def test_a_name_has_one_holder_at_a_time(machine):
    one, other = machine(), machine()
    with one.exclusively("chore") as is_mine:
        assert is_mine
        assert (is_free(other, "chore"), is_free(one, "chore")) == (False, False)
        assert is_free(other, "another")
        with one.writing() as session:
            session.add(Study(uid="1"))
    assert is_free(other, "chore")
    assert uids(other) == ["1"]


def test_a_frozen_holder_loses_its_name_and_then_cannot_write(machine, settings, postgres):
    store, pipe = machine(), subprocess.PIPE
    command = [sys.executable, "-c", _HOLDS_A_NAME, store.root]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as holder:
        try:
            print(settings.database_url.get_secret_value(), file=holder.stdin, flush=True)
            assert holder.stdout.readline() == "True\n"
            pinged = """SELECT 1 FROM pg_stat_activity JOIN pg_locks USING (pid)
                        WHERE locktype = 'advisory' AND query = 'SELECT 1'"""
            wait_for(lambda: postgres.execute(pinged), "the holder to keep its session awake")
            holder.send_signal(signal.SIGSTOP)
            wait_for(lambda: is_free(store, "chore"), "the name to come free")
        finally:
            holder.send_signal(signal.SIGCONT)
        output, errors = holder.communicate("\n", timeout=120)
    assert output == ""
    assert "lost its lock on chore" in errors


def test_after_a_restart_of_the_database_a_former_holder_cannot_write(machine, postgres):
    one, other = machine(), machine()
    with one.exclusively("chore"):
        postgres.stop()
        postgres.start()
        with other.exclusively("chore") as is_mine:
            assert is_mine
            with pytest.raises(Failed, match="lost its lock"), one.writing() as session:
                session.add(Study(uid="stale"))
    with one.exclusively("chore"), one.writing() as session:
        session.add(Study(uid="fresh"))
    assert uids(other) == ["fresh"]


def test_text_with_nul_is_kept_found_and_told_apart(machine):
    with (store := machine()).writing() as session:
        session.add(Study(uid="1", patient_id="A\0B", overview={"description": "x\0y"}))
        session.add(Study(uid="2", patient_id="AB", patient_name="山田^太郎"))
    with store.reading() as session:
        (study,) = session.scalars(select(Study).where(Study.patient_id.in_(["A\0B"])))
        assert (study.uid, study.overview) == ("1", {"description": "x\0y"})


def test_json_holds_what_it_does_on_sqlite(machine):
    overview = {"rows": [[math.nan, -math.inf, 0.1]], "text": "NaN"}
    with (store := machine()).writing() as session:
        session.add(Study(uid="1", overview=overview))
    with store.reading() as session:
        assert repr(session.scalar(select(Study.overview))) == repr(overview)


def test_an_error_quotes_no_row(machine):
    uid = f"1.2.{840 * 3}"
    with pytest.raises(IntegrityError) as caught, machine().writing() as session:
        session.add_all([Study(uid=uid), Study(uid=uid)])
    logged = "".join(traceback.format_exception(caught.value))
    assert "uq_studies_uid" in logged
    assert uid not in logged


@pytest.mark.parametrize("skew_s", [-7200, 7200])
def test_a_wrong_clock_moves_no_deadline(machine, settings, monkeypatch, caplog, skew_s):
    store, true_time = machine(), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: true_time() + skew_s)
        with Heartbeat(store, settings, "node", {}).present(), store.writing() as session:
            assert store.is_served()
            session.add(study := Study(uid="1"))
            session.flush()
            queues.study_changed(session, study, quiet_s=600)
            queues.enqueue(session, queues.Workflow.RUN, 1)
    with store.reading() as session:
        assert study.quiet_until - time.time() == pytest.approx(600, abs=60)
        assert queues.with_work(session) == {"settling", "runs"}
    assert "clock_differs_from_database" in caplog.text


def test_silence_is_counted_in_the_watchers_rounds():
    watch = SilenceWatch(round_s=5)

    def silent(slow_beat):
        beats = {"frozen": 0, "slow": slow_beat}
        rows = [Worker(name=name, seen_at=at, timeout_s=60) for name, at in beats.items()]
        return [row.name for row in watch.silent(rows)]

    assert [silent(n // 12) for n in range(14)] == [[]] * 12 + [["frozen"]] * 2


def test_maintenance_and_running_processes_keep_each_other_out(machine, settings):
    one, other = machine(), machine()
    with Heartbeat(one, settings, "worker", {}).present():
        assert not other.is_served()
        with pytest.raises(Failed, match="Another node"), other.serving():
            pass
    late = Heartbeat(one, settings, "node", {})
    with other.serving(), pytest.raises(Failed, match="to itself"), late.present():
        pass
    assert health.live_workers(other) == []


def test_a_folder_that_is_not_the_shared_one_is_noticed(machine, settings, tmp_path):
    stray = Heartbeat(machine(data_dir=tmp_path / "local"), settings, "worker", {})
    node = Heartbeat(machine(), settings, "node", {})
    with node.present(), pytest.raises(UsageError, match="Mount the shared"), stray.present():
        pass


def test_one_machine_lists_its_node_while_it_runs(tmp_path):
    with Store(tmp_path / "data") as store:
        node = Heartbeat(store, NodeSettings(workers=3), "node", {})
        with node.present():
            assert (store.is_served(), health.live_workers(store)) == (
                False,
                [],
            )  # as after a crash
            with store.serving():
                assert store.is_served()
                (row,) = health.live_workers(store)
    assert (row["name"], row["kind"], row["capacity"], row["runs"]) == (node.name, "node", 3, [])
