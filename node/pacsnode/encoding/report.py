"""All that the objects of one release are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pacsnode.imaging.instances import Instance
from pacsnode.imaging.regions.region import Colour
from pacsnode.imaging.stack import Stack
from pacsnode.sdk import Findings, Segment
from pacsnode.sdk.drawing import PALETTE, rgb

RESEARCH_USE = "For research use only. Not for diagnosis."


def colour_among(colours: Sequence[Colour | None], index: int) -> Colour:
    """A segment's own colour, unless that is shared or would not show on a grey image."""
    own = colours[index]
    if own and max(own) - min(own) > 80 and colours.count(own) == 1:
        return own
    return rgb(PALETTE[index % len(PALETTE)])


@dataclass(frozen=True)
class SopReference:
    series_uid: str
    sop_uid: str


@dataclass(frozen=True, kw_only=True)
class Report:
    findings: Findings
    stacks: Mapping[str, Stack]
    """By input name, the primary one first."""
    uses_images: bool = True
    """False if the one stack only says where the results are filed."""
    region_objects: Sequence[Instance] = ()
    profile: str
    analysis: str
    version: str
    title: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    target: str = ""
    """Tells the slots of one profile in one study apart, to track a region across releases."""
    hold: str = ""
    """Why it awaits review, if it does."""
    approved_by: str | None = None
    institution: str = "Not stated"
    predecessor: SopReference | None = None
    """The SR that this release replaces."""
    revision: int = 1
    is_marked: bool = False
    """Whether the UID of the SR carries a mark of the findings."""

    def stack(self, name: str | None = None) -> Stack:
        return self.stacks[name] if name else next(iter(self.stacks.values()))

    def colour(self, segment: Segment) -> Colour:
        segments = list(self.findings.segments)
        return colour_among([each.colour for each in segments], segments.index(segment))

    @property
    def warnings(self) -> list[str]:
        failed = [f"Quality check failed: {each.message}" for each in self.findings.failed_checks]
        return failed + list(self.findings.warnings)
