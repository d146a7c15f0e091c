"""How values are written for people. Commands use it too, so it imports no library."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any


def day(date: str) -> str:
    return f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 else date


def minute(moment: str | None) -> str:
    return (moment or "")[:16].replace("T", " ")


def patient(name: str) -> str:
    family, *others = name.split("=")[0].split("^")
    return ", ".join(filter(None, (family, " ".join(filter(None, others))))) or "No name"


def words(label: str) -> str:
    return " ".join(each.upper() if each in ("lv", "rv") else each for each in label.split("_"))


def size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB"


def tally(deliveries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    keys = "destination", "state", "commitment", "detail"
    counts = Counter(tuple(each[key] for key in keys) for each in deliveries)
    return [dict(zip(keys, alike, strict=True), count=count) for alike, count in counts.items()]
