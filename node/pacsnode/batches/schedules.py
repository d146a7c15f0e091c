"""Firing schedules. A firing and the move of its timer are one transaction, so each counts once."""

import logging
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.batches import candidates, create, outcomes
from pacsnode.config import Config
from pacsnode.config.schedules import Pull, Schedule
from pacsnode.network.query import Query
from pacsnode.runs.context import Context
from pacsnode.store.index.tables.batches import Batch, Timer
from pacsnode.store.queries import iso

log = logging.getLogger(__name__)


def fire(context: Context) -> None:
    schedules = context.config.schedules
    with context.store.reading() as session:
        timers = {each.schedule: each for each in session.scalars(select(Timer))}
    if {name: each.rule for name, each in timers.items()} != dict(_rules(context.config)):
        _set_timers(context)
        return
    for name, timer in timers.items():
        if timer.due_at <= time.time():
            _fire(context, name, schedules[name], timer.due_at)


def _rules(config: Config) -> Iterator[tuple[str, str]]:
    for name, schedule in config.schedules.items():
        yield name, f"{schedule.cron} {schedule.time_zone or 'local'}"


def _set_timers(context: Context) -> None:
    """A schedule that is new, or has new times, has missed nothing."""
    rules = dict(_rules(context.config))
    with context.store.writing() as session:
        for timer in session.scalars(select(Timer)).all():
            if rules.get(timer.schedule) == timer.rule:
                del rules[timer.schedule]
            else:
                session.delete(timer)
        session.flush()
        for name, rule in rules.items():
            due_at = context.config.schedules[name].next_time(time.time())
            session.add(Timer(schedule=name, rule=rule, due_at=due_at))


def _fire(context: Context, name: str, schedule: Schedule, due_at: float) -> None:
    # Days count back from when it was due, so that a late firing leaves no gap.
    since = schedule.first_day(datetime.fromtimestamp(due_at, schedule.time_zone).date())
    profiles = [context.profiles[each] for each in schedule.profiles or context.profiles]
    with context.store.reading() as session:
        if (last := _last(session, name)) and not last.finished_at:
            return  # it stays due, and fires when that one ends
        selection = candidates.Selection(
            schedule.states, since, schedule.until, spares_held=not schedule.send
        )
        causes = candidates.find(session, profiles, selection)
    pull = schedule.pull or Pull()
    query = Query(since, schedule.until, modality=pull.modality, description=pull.description)
    request = create.Request(
        by=f"schedule {name}",
        schedule=name,
        profiles=profiles,
        states=schedule.states,
        send=schedule.send,
        source=pull.source,
        studies_per_minute=pull.studies_per_minute,
        accept_partial=pull.accept_partial,
    )
    with context.store.writing() as session:
        if timer := session.scalar(select(Timer).filter_by(schedule=name, due_at=due_at)):
            timer.due_at = schedule.next_time(time.time())
            batch = create.create(session, request, causes, [query] if schedule.pull else [])
            log.info("schedule_fired schedule=%r batch=%d studies=%d", name, batch.id, len(causes))


def _last(session: Session, name: str) -> Batch | None:
    return session.scalar(select(Batch).filter_by(schedule=name).order_by(Batch.id.desc()).limit(1))


def describe(context: Context) -> list[dict[str, Any]]:
    with context.store.reading() as session:
        return timetable(session, context.config)


def timetable(session: Session, config: Config) -> list[dict[str, Any]]:
    """Each schedule with its next and last firing, in ISO 8601 and its own zone."""
    timers = {(each.schedule, each.rule): each.due_at for each in session.scalars(select(Timer))}
    return [
        _describe(session, name, config.schedules[name], timers.get((name, rule)))
        for name, rule in _rules(config)
    ]


def _describe(
    session: Session, name: str, schedule: Schedule, due_at: float | None
) -> dict[str, Any]:
    last, zone = _last(session, name), schedule.time_zone
    return {
        "name": name,
        "cron": schedule.cron,
        "time_zone": zone.key if zone else None,
        "window": schedule.window,
        "send": schedule.send,
        "next": iso(due_at or schedule.next_time(time.time()), zone),
        "last": iso(last.created_at, zone) if last else None,
        "batch": last.id if last else None,
        "outcome": outcomes.summary(session, last)["outcome"] if last else None,
    }
