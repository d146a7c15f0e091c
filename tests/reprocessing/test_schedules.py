"""When schedules fire."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest
from sqlalchemy import func, select, update

from pacsnode.batches import schedules
from pacsnode.config.schedules import Schedule
from pacsnode.problems import UsageError
from pacsnode.store.index.tables.batches import Batch, Item, Timer
from tests.support import workflows
from tests.support.studies import pet_study

NIGHTLY = '[schedules.nightly]\ncron = "0 2 * * *"\ntime_zone = "UTC"\n'
SOURCE = '[peers.web]\nurl = "http://127.0.0.1:1/dicom-web"\n'


def times(cron, start, count):
    schedule = Schedule(cron=cron, time_zone="Europe/Berlin")
    moment = datetime.fromisoformat(start).replace(tzinfo=schedule.time_zone).timestamp()
    for _ in range(count):
        moment = schedule.next_time(moment)
        yield f"{datetime.fromtimestamp(moment, schedule.time_zone):%a %d %H:%M}"


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 2 * * 0", "2025-06-02", ["Sun 08 02:00", "Sun 15 02:00"]),
        ("0 2 * * 7", "2025-06-02", ["Sun 08 02:00"]),
        ("0 2 * * 1-5", "2025-06-06", ["Fri 06 02:00", "Mon 09 02:00"]),
        ("0 2 * * SAT-sun", "2025-06-02", ["Sat 07 02:00", "Sun 08 02:00", "Sat 14 02:00"]),
        ("0 2 * * */3", "2025-06-02", ["Wed 04 02:00", "Sat 07 02:00", "Sun 08 02:00"]),
        ("0 2 3 * fri", "2025-06-02", ["Tue 03 02:00", "Fri 06 02:00"]),
        ("@monthly", "2025-06-02", ["Tue 01 00:00"]),
        ("30 2 * * *", "2025-03-29", ["Sat 29 02:30", "Sun 30 03:30", "Mon 31 02:30"]),
        ("30 2 * * *", "2025-10-25", ["Sat 25 02:30", "Sun 26 02:30", "Mon 27 02:30"]),
    ],
)
def test_times_are_those_of_crontab_and_come_once_when_the_clocks_change(cron, start, expected):
    assert list(times(cron, start, len(expected))) == expected


def test_a_window_may_pass_midnight():
    schedule = Schedule(cron="@daily", time_zone="Asia/Tokyo", window="22:00 - 6:00")
    moments = (datetime(2025, 1, 1, hour, tzinfo=schedule.time_zone) for hour in (5, 6, 21, 22))
    assert [schedule.is_open(each.timestamp()) for each in moments] == [True, False, False, True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('cron = "0 2 * *"', "five fields"),
        ('cron = "0 25 * * *"', "25"),
        ('cron = "0 2 * * 8"', "no weekday"),
        ('cron = "0 2 30 2 *"', "never comes"),
        ('cron = "@daily"\ntime_zone = "Berlin"', "time_zone is 'Berlin'"),
        ('cron = "@daily"\nwindow = "22-6"', "22:00-06:00"),
        ('cron = "@daily"\nstates = ["old"]', "'stale'"),
        ('cron = "@daily"\nprofiles = ["liver"]', r"add a \[profiles.liver\]"),
        ('cron = "@daily"\nsince = 2025-02-01\nuntil = 2025-01-01', "later than"),
        ('cron = "@daily"\nsince = "1.2.2025"', "2024-01-31"),
        ('cron = "@daily"\npull = {}', "whole archive"),
        ('cron = "@daily"\nlast_days = 1\npull = {}', "no peer is a source"),
    ],
)
def test_a_mistake_is_named(rig, text, words):
    with pytest.raises(UsageError, match=words):
        rig.configure(f"[schedules.nightly]\n{text}")


def miss(rig, days):
    with rig.store.writing() as session:
        session.execute(update(Timer).values(due_at=time.time() - days * 24 * 3600))


def firings(rig):
    with rig.store.reading() as session:
        return session.scalar(select(func.count(Batch.id)))


def test_missed_firings_are_made_up_once_however_many_nodes_try(rig):
    rig.configure(NIGHTLY)
    rig.fire()
    assert firings(rig) == 0
    miss(rig, days=5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(schedules.fire_due, [rig.context] * 8))
    (firing,) = workflows.subjects(rig.store, "schedule")
    workflows.work(rig.context, "schedule", "batch")
    schedules.create_batch(rig.context, firing)  # a step may run twice
    rig.fire()
    assert firings(rig) == 1
    (described,) = schedules.describe(rig.context)
    assert (described["outcome"], described["next"][10:]) == ("nothing to do", "T02:00:00+00:00")
    assert datetime.fromisoformat(described["next"]) > datetime.now(UTC)


def test_changed_times_have_missed_nothing(rig):
    rig.configure(NIGHTLY)
    rig.fire()
    miss(rig, days=5)
    rig.configure(NIGHTLY.replace("0 2", "0 3"))
    rig.fire()
    assert firings(rig) == 0


def test_a_late_pull_covers_the_days_that_were_missed(rig):
    rig.configure(f'{NIGHTLY}last_days = 1\npull = {{modality = "PT"}}\n{SOURCE}')
    rig.fire()
    miss(rig, days=5)
    rig.fire()
    with rig.store.reading() as session:
        query = session.scalars(select(Item.query)).one()
    assert date.fromisoformat(query["since"]) == datetime.now(UTC).date() - timedelta(6)


def test_a_batch_waits_for_its_window_and_the_next_firing_for_the_batch(rig):
    rig.profiles.clear()
    rig.receive(pet_study()).work()
    rig.set()
    start, end = (datetime.now(UTC) + timedelta(hours=hours) for hours in (2, 3))
    rig.configure(f'{NIGHTLY}states = ["never"]\nwindow = "{start:%H:%M}-{end:%H:%M}"')
    rig.fire()
    for days in (2, 1):
        miss(rig, days)
        rig.fire()
    assert (rig.step().step().report(1)["outcome"], firings(rig)) == ("1 to go", 1)
    rig.configure(f'{NIGHTLY}states = ["never"]\nwindow = "{end:%H:%M}-{start:%H:%M}"')
    assert rig.finish(1)["outcome"] == "1 done"
    workflows.work(rig.context, "schedule")
    assert firings(rig) == 2
