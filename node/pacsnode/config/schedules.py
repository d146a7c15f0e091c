"""The [schedules.NAME] tables, and the times at which their crontab lines fire.

The commands that do the same work on demand check their options here too.
"""

import re
import time
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta, tzinfo
from enum import StrEnum
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pacsnode.config.peers import Peer
from pacsnode.config.validation import Table, suggest

STUDIES_PER_MINUTE = 30
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")


class State(StrEnum):
    """This enum lists the reasons for which a stored study may be analysed again."""

    STALE = "stale"
    FAILED = "failed"
    NEVER = "never"
    UNSENT = "unsent"


def _day(value: object) -> object:
    """Read a date. pydantic would take 20240131 for a count of seconds."""
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError("it should be a date, as in 2024-01-31") from None


Day = Annotated[date, BeforeValidator(_day)]


class Dates(Table):
    """This table bounds the study date. Both bounds are included."""

    since: Day | None = None
    until: Day | None = None
    last_days: int | None = Field(None, ge=0, le=36_500)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.since and self.last_days is not None:
            raise ValueError("since and last_days both say where to begin; give one")
        if self.since and self.until and self.since > self.until:
            raise ValueError(f"since ({self.since}) is later than until ({self.until})")
        return self

    def first_day(self, today: date) -> date | None:
        """Return the earliest study date, or None if there is no bound."""
        return self.since if self.last_days is None else today - timedelta(self.last_days)


class Pull(Table):
    """A pull says which studies to retrieve from a source, and how fast."""

    source: str | None = None
    modality: str = Field("", pattern=r"^[A-Z0-9_]{0,16}$")
    description: str = Field("", pattern=r"^[^\\\p{Cc}]{0,62}$")
    studies_per_minute: float = Field(STUDIES_PER_MINUTE, gt=0)
    accept_partial: bool = False


class Schedule(Dates):
    """This model holds a [schedules.NAME] table."""

    cron: str
    time_zone: ZoneInfo | None = None
    window: str | None = None
    profiles: list[str] | None = Field(None, min_length=1)
    states: list[State] = Field(default_factory=lambda: [State.STALE])
    send: bool = False
    pull: Pull | None = None

    @field_validator("cron")
    @classmethod
    def _is_ever_due(cls, line: str) -> str:
        next_firing(line, None, time.time())
        return line

    @field_validator("window")
    @classmethod
    def _is_a_span(cls, window: str) -> str:
        clock = r"((?:[01]?\d|2[0-3]):[0-5]\d)"
        found = re.fullmatch(rf"{clock} *[-–] *{clock}", window.strip())
        if not found or found[1].zfill(5) == found[2].zfill(5):
            raise ValueError('it should be two different times of day, as in "22:00-06:00"')
        return f"{found[1]:0>5}-{found[2]:0>5}"

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.states or self.pull):
            raise ValueError("with no states and no pull it has nothing to do")
        if State.UNSENT in self.states and not self.send:
            raise ValueError('the state "unsent" needs send = true')
        if self.pull and self.since is None and self.last_days is None:
            raise ValueError("a pull needs since or last_days, or it would copy the whole archive")
        return self

    def next_time(self, after: float) -> float:
        """Return the first firing after a time, in seconds since the epoch."""
        return next_firing(self.cron, self.time_zone, after)

    def is_open(self, moment: float) -> bool:
        """Tell whether a time lies within the schedule's window."""
        if self.window is None:
            return True
        start, end = self.window.split("-")
        now = f"{datetime.fromtimestamp(moment, self.time_zone):%H:%M}"
        return start <= now < end if start < end else not end <= now < start


def source_named(peers: Mapping[str, Peer], name: str | None) -> str:
    """Return the peer to pull from: the one named, or the only one that answers queries."""
    sources = [key for key, peer in peers.items() if peer.can_answer_queries]
    if not sources:
        raise ValueError('no peer is a source; give one a url, or retrieve = "get" or "move"')
    if name is None and len(sources) > 1:
        raise ValueError(f"name the source, one of {', '.join(sources)}")
    if name is not None and name not in sources:
        raise ValueError(f"'{name}' is no source. {suggest(name, sources)[:-1]}")
    return name or sources[0]


def check_references(
    schedules: Mapping[str, Schedule], peers: Mapping[str, Peer], profiles: Mapping[str, object]
) -> None:
    """Raise `ValueError` if a schedule names a profile or a source that is not configured."""
    for name, schedule in schedules.items():
        for profile in schedule.profiles or []:
            if profile not in profiles:
                raise ValueError(
                    f"schedules.{name}.profiles names '{profile}'; add a [profiles.{profile}] table"
                )
        if schedule.pull:
            try:
                source_named(peers, schedule.pull.source)
            except ValueError as error:
                raise ValueError(f"schedules.{name}.pull: {error}") from None


def next_firing(line: str, zone: tzinfo | None, after: float) -> float:
    """Find a crontab line's next firing in local time, so that 02:00 stays 02:00 in summer.

    Times are seconds since the epoch, and no `zone` means the machine's. A time that comes twice as
    summer time ends fires once. One that is skipped as it begins fires an hour later.
    """
    clock = datetime.fromtimestamp(after, zone).replace(tzinfo=UTC, microsecond=0, fold=0)
    while True:
        clock = _next_on_clock(line, clock + timedelta(seconds=1))
        moment = clock.replace(tzinfo=zone).timestamp()
        if moment > after:
            return moment


def _next_on_clock(line: str, start: datetime) -> datetime:
    """Find the next firing with APScheduler, giving the line the meaning of crontab(5)."""
    from apscheduler.triggers.cron import CronTrigger  # most commands have no use for it

    fields = _SHORTHANDS.get(line.strip(), line).split()
    if len(fields) != 5:
        raise ValueError('it needs five fields, minute hour day month weekday, as in "0 2 * * *"')
    minute, hour, day, month, weekday = fields
    days = [{"day": day, "day_of_week": _weekday_names(weekday)}]
    if not (day.startswith("*") or weekday.startswith("*")):  # crontab(5): then either will do
        days = [{key: value} for key, value in days[0].items()]
    triggers = (CronTrigger(minute=minute, hour=hour, month=month, timezone=UTC, **d) for d in days)
    times: list[datetime] = [*filter(None, (t.get_next_fire_time(None, start) for t in triggers))]
    if not times:
        raise ValueError("that day never comes")
    return min(times)


def _weekday_names(field: str) -> str:
    """Write weekdays as names, since APScheduler 3 counts from Monday and crontab from Sunday."""
    names: list[str] = []
    for part in field.lower().split(","):
        found = re.fullmatch(r"(\w+)(?:-(\w+))?(?:/([1-7]))?", part.replace("*", "0-6"))
        if not found:
            raise ValueError(f"{part!r} is no weekday or range of weekdays")
        first, last = _weekday(found[1]), _weekday(found[2] or ("7" if found[3] else found[1]))
        days = range(first, last + (8 if last < first else 1), int(found[3] or 1))
        names += (_WEEKDAYS[number % 7] for number in days)
    return ",".join(dict.fromkeys(names))


def _weekday(text: str) -> int:
    if text in _WEEKDAYS:
        return _WEEKDAYS.index(text)
    if not re.fullmatch("[0-7]", text):
        raise ValueError(f"{text!r} is no weekday: use sun to sat, or 0 to 7")
    return int(text)
