"""Which clinical columns a model takes. No outcome is looked at, so give it any rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pacsnode.learning.design import LEAST_PER_LEVEL, Row, level_of
from pacsnode.sdk import Refused, suggest

_MOST_LEVELS = 8
_MOST_MISSING = 0.3


@dataclass(frozen=True)
class Covariates:
    usable: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """With the reason."""

    @property
    def notes(self) -> list[str]:
        return [f"Not used: {name}, which is {why}." for name, why in self.left_out.items()]


def columns_of(rows: Sequence[Row], barred: Collection[str]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row if name not in barred))


def choose(
    rows: Sequence[Row], offered: list[str], named: Sequence[str] | None = None
) -> Covariates:
    """The columns that a person named, which must all be usable, or else all that are."""
    for name in named or ():
        if name not in offered:
            hint = suggest(name, offered)
            raise Refused("no_such_column", f"There is no covariate {name}.", hint)
    faults = {name: _fault(rows, name) for name in (offered if named is None else named)}
    left_out = {name: why for name, why in faults.items() if why}
    if named and left_out:
        name, why = next(iter(left_out.items()))
        action = "Correct the column, or leave it out of covariates."
        raise Refused("bad_covariate", f"The covariate {name} is {why}.", action)
    return Covariates([name for name in faults if name not in left_out], left_out)


def _fault(rows: Sequence[Row], name: str) -> str | None:
    values = [row[name] for row in rows if name in row]
    if len(values) < (1 - _MOST_MISSING) * len(rows):
        return f"missing for {len(rows) - len(values)} of {len(rows)}"
    counts = sorted(Counter(map(level_of, values)).values())
    if len(counts) < 2:
        return "the same for all"
    is_text = any(isinstance(value, str) for value in values)
    if is_text and (len(counts) > _MOST_LEVELS or counts[-2] < LEAST_PER_LEVEL):
        return "text that does not fall into a few classes"
    return None
