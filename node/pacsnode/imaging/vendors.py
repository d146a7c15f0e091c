"""Vendor profiles: TOML rules that say what a series is from the way it is named."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from pacsnode.config import Table, read_table, validate
from pacsnode.imaging.stack import Condition, Role, Variant
from pacsnode.imaging.tags import Tags
from pacsnode.problems import UsageError

Pattern = re.Pattern[str]
_MATCHED = {
    "description": "SeriesDescription",
    "protocol": "ProtocolName",
    "sequence": "SequenceName",
    "image_type": "ImageType",
    "comments": "ImageComments",
}


class Rule(Table):
    """Regular expressions that must all be found, and what they then say of an image.

    They are searched for in the lower-case attribute, in which runs of spaces, underscores and
    hyphens are one space.
    """

    modality: Literal["MR", "PT", "CT", "any"] = "MR"
    description: Pattern | None = None
    protocol: Pattern | None = None
    sequence: Pattern | None = None
    image_type: Pattern | None = None
    comments: Pattern | None = None
    unless: Pattern | None = None
    """Not to be found in the description."""

    skip: str | None = None
    """What the image is, if it is nothing to analyse: "a localiser"."""
    role: Role | None = None
    variant: Variant | None = None
    condition: Condition | None = None
    after_contrast: bool | None = None
    unit: str | None = None
    """For a map whose header names no unit; `scale` takes its values to that unit."""
    scale: PositiveFloat = 1.0
    has_blanked_copy: bool | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not any(getattr(self, key) for key in _MATCHED):
            raise ValueError(f"a rule needs at least one of {', '.join(_MATCHED)}")
        for key in (*_MATCHED, "unless"):
            _check_findable(key, getattr(self, key))
        return self


class _Profile(Table):
    manufacturer: Pattern = re.compile("")
    rules: list[Rule]

    @model_validator(mode="after")
    def _can_apply(self) -> Self:
        _check_findable("manufacturer", self.manufacturer)
        return self


def site_files(folder: Path | None) -> list[Path]:
    """Notepad adds .txt, and macOS leaves a hidden ._ twin."""
    named = sorted(folder.glob("[!.]*")) if folder else []
    return [each for each in named if each.name.lower().endswith((".toml", ".toml.txt"))]


def _check_findable(key: str, pattern: Pattern | None) -> None:
    if pattern and re.search(r"(?<!\\)[A-Z]|_|-(?![^\[]*\])", pattern.pattern):
        raise ValueError(f"write {key} in lower case, with a space for each underscore or hyphen")


@dataclass(frozen=True)
class Naming:
    """What the rules say of an image. For each part, the first rule that speaks of it counts."""

    source: str = ""
    """The profile and the text that gave `skip` or `role`."""
    skip: str | None = None
    role: Role | None = None
    variant: Variant | None = None
    condition: Condition | None = None
    after_contrast: bool | None = None
    unit: str | None = None
    scale: float = 1.0
    has_blanked_copy: bool | None = None


class VendorProfiles:
    """A site's own profiles, then the vendors', then the one for names that all vendors use."""

    def __init__(self, site_folder: Path | None = None) -> None:
        if site_folder and not site_folder.is_dir():
            raise UsageError(
                "bad_config",
                f"node.vendor_profiles: {site_folder} is not a folder.",
                "Create it, or remove the key.",
            )
        shipped = Path(str(files("pacsnode_profiles") / "vendors"))
        paths = site_files(site_folder)
        paths += sorted(shipped.glob("*.toml"), key=lambda path: (path.stem == "common", path))
        self._profiles = [(p.name, validate(_Profile, read_table(p), str(p))) for p in paths]
        self._cached = lru_cache(maxsize=1024)(self._name)

    def name(self, tags: Tags) -> Naming:
        keywords = ("Manufacturer", "Modality", *_MATCHED.values())
        return self._cached(*(tags.get(keyword, ()) for keyword in keywords))

    def _name(self, *values: tuple[str, ...]) -> Naming:
        manufacturer, modality, *rest = (_normalise(value) for value in values)
        texts = dict(zip(_MATCHED, rest, strict=True))
        texts["description"] = texts["description"] or texts["protocol"]
        said: dict[str, object] = {}
        for name, profile in self._profiles:
            if not profile.manufacturer.search(manufacturer):
                continue
            for rule in profile.rules:
                if rule.modality.lower() in (modality, "any") and (found := _search(rule, texts)):
                    said = _verdict(rule, f"{name} finds {found}", said) | said
        return Naming(**said)  # type: ignore[arg-type]


def _verdict(rule: Rule, source: str, said: dict[str, object]) -> dict[str, object]:
    verdict = rule.model_dump(
        include={"variant", "condition", "after_contrast", "unit", "has_blanked_copy"},
        exclude_none=True,
    )
    if rule.unit:
        verdict["scale"] = rule.scale
    if (rule.skip or rule.role) and "source" not in said:
        verdict |= {"source": source, "skip": rule.skip, "role": rule.role}
    return verdict


def _normalise(values: Iterable[str]) -> str:
    text = "\\".join(values).lower().removesuffix("(enhanced conversion)")  # added by highdicom
    return re.sub(r"[\s_-]+", " ", text).strip()


def _search(rule: Rule, texts: dict[str, str]) -> str:
    """What the rule found, in words; empty if it does not apply."""
    if rule.unless and rule.unless.search(texts["description"]):
        return ""
    found = []
    for key, text in texts.items():
        if pattern := getattr(rule, key):
            if not (match := pattern.search(text)):
                return ""
            found.append(f"'{match[0].strip()}' in the {key.replace('_', ' ')}")
    return " and ".join(found)
