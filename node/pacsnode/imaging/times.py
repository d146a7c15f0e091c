"""DICOM dates and times as naive datetimes on the scanner's clock."""

import re
from datetime import datetime, time, timedelta
from functools import lru_cache

from pydicom.valuerep import DT, TM

from pacsnode.imaging.tags import Tags

UNKNOWN_DAY = datetime(1900, 1, 1)
"""Stands in where an anonymiser left a time and spoiled the date, so that times still order."""
CLOCK_SLACK_S = 1.5
"""Many scanners write times in whole seconds."""
_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1}


def time_of_day(text: str) -> time | None:
    """Parse a TM value, or return None if it is empty or invalid."""
    try:
        return TM(text.replace(":", "")) if text else None  # ACR-NEMA wrote colons
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _parse(text: str, zone: str) -> datetime | None:
    try:
        moment = DT(text)
    except ValueError:
        return None
    naive = datetime.combine(moment.date(), moment.time())
    offset, local = moment.utcoffset(), re.fullmatch(r"([+-])(\d\d)(\d\d)", zone)
    if offset is not None and local:
        sign = -1 if local[1] == "-" else 1
        naive += sign * timedelta(hours=int(local[2]), minutes=int(local[3])) - offset
    return naive


def seconds(tags: Tags, keyword: str) -> float:
    """Convert an attribute from milliseconds to seconds. An empty one gives 0."""
    return (tags.number(keyword) or 0) / 1000


def date_time(tags: Tags, keyword: str) -> datetime | None:
    """Parse a DT attribute, if it has at least hours and minutes."""
    text = tags.text(keyword)
    return _parse(text, zone_of(tags)) if text[:12].isdigit() and len(text) >= 12 else None


def zone_of(tags: Tags) -> str:
    """Return the offset of the scanner's clock from UTC, such as "+0100", or "" if unknown."""
    stated = tags.text("TimezoneOffsetFromUTC")
    if stated or "AcquisitionTime" in tags:
        return stated
    suffix = tags.text("AcquisitionDateTime")[-5:]
    return suffix if suffix.startswith(("+", "-")) else ""


def age_years(tags: Tags) -> float | None:
    """Give PatientAge, or else the completed years since birth, with a fraction for an infant.

    Anonymisers leave zeros and the year 1900, which give None.
    """
    stated = re.fullmatch(r"(\d{1,3})([DWMY])", tags.text("PatientAge"))
    dates = (tags.text(keyword) for keyword in ("PatientBirthDate", "StudyDate"))
    born, scanned = (_parse(day, "") if len(day) == 8 else None for day in dates)
    if stated and int(stated[1]):
        years = int(stated[1]) / _PER_YEAR[stated[2]]
    elif born and scanned and born.year > 1901:
        years = scanned.year - born.year - ((scanned.month, scanned.day) < (born.month, born.day))
        years = years or (scanned - born).days / _PER_YEAR["D"]
    else:
        return None
    return years if 0 < years < 115 else None


@lru_cache(maxsize=4096)
def _combine(clock: str, *days: str) -> datetime | None:
    moment = time_of_day(clock)
    if moment is None:
        return None
    dates = (_parse(day, "") for day in days if len(day) == 8)
    return datetime.combine(next(filter(None, dates), UNKNOWN_DAY), moment)


def series_time(tags: Tags) -> datetime | None:
    """Return SeriesTime on the best date that the header gives."""
    days = (tags.text(keyword) for keyword in ("SeriesDate", "AcquisitionDate", "StudyDate"))
    return _combine(tags.text("SeriesTime"), *days)


def acquisition_time(tags: Tags) -> datetime | None:
    """Return when an image was acquired, from AcquisitionTime or AcquisitionDateTime."""
    days = (tags.text(keyword) for keyword in ("AcquisitionDate", "SeriesDate", "StudyDate"))
    acquired = _combine(tags.text("AcquisitionTime"), *days)
    if acquired and "AcquisitionDate" not in tags:
        started = series_time(tags)
        if started and started - acquired > timedelta(hours=18):  # the scan ran past midnight
            return acquired + timedelta(days=1)
    return acquired or date_time(tags, "AcquisitionDateTime")
