"""Vendor profiles: TOML rules that say what a series is from the way it is named."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from pacsnode.config import Table, read_table, validate
from pacsnode.imaging.stack import Condition, Role, Variant
from pacsnode.imaging.tags import Tags
from pacsnode.problems import UsageError

_DASHES = "\u2010-\u2015\u2212"
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_MATCHED = {
    "description": "SeriesDescription",
    "protocol": "ProtocolName",
    "sequence": "SequenceName",
    "image_type": "ImageType",
    "comments": "ImageComments",
}


def _composed(text: str) -> str:
    """Give one spelling to text that looks the same, such as the two ways to store an umlaut."""
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))


def _as_headers_are_read(pattern: object) -> object:
    """Treat the spaces, dashes and accents of a pasted pattern as those of a header are treated."""
    if not isinstance(pattern, str):
        return pattern
    if re.search(r"^[^\S ]|[^\S ]$", pattern):
        raise ValueError("it starts or ends with a no-break space or a tab; delete that")
    return re.sub(f"[ {_DASHES}]+", " ", _composed(pattern))


Pattern = Annotated[re.Pattern[str], BeforeValidator(_as_headers_are_read)]


class Rule(Table):
    """A rule has regular expressions that must all be found, and what they then say of an image.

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
    """The rule does not apply if this is found in the description."""

    skip: str | None = Field(None, min_length=1)
    """What the image is, if it is nothing to analyse: "a localiser"."""
    role: Role | None = None
    variant: Variant | None = None
    condition: Condition | None = None
    after_contrast: bool | None = None
    unit: str | None = Field(None, min_length=1)
    """This is the unit of a map whose header names none. `scale` takes its values to it."""
    scale: PositiveFloat = 1.0
    has_blanked_copy: bool | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not any(getattr(self, key) for key in _MATCHED):
            raise ValueError(f"a rule needs at least one of {', '.join(_MATCHED)}")
        for key in (*_MATCHED, "unless"):
            _check_findable(key, getattr(self, key))
        if self.scale != 1 and not self.unit:
            raise ValueError("scale needs the unit that it takes the values to")
        return self


class _Profile(Table):
    manufacturer: Pattern | None = None
    rules: list[Rule]

    @model_validator(mode="after")
    def _can_apply(self) -> Self:
        _check_findable("manufacturer", self.manufacturer)
        return self


def site_files(folder: Path | None) -> list[Path]:
    """List a site's vendor profiles. Notepad adds .txt, and macOS leaves a hidden ._ twin."""
    named = sorted(folder.glob("[!.]*")) if folder else []
    return [path for path in named if path.name.lower().endswith((".toml", ".toml.txt"))]


def _check_findable(key: str, pattern: Pattern | None) -> None:
    """Refuse a pattern that would be found in every header, or in none."""
    if pattern is None:
        return
    text = pattern.pattern
    literal = re.sub(r"\\[A-Za-z\\]", "", text)
    if literal != literal.lower() or re.search(r"_|-(?![^\[]*\])", text):
        raise ValueError(f"write {key} in lower case, with a space for each underscore or hyphen")
    if not text.isprintable():  # in double quotes, TOML reads \b as a backspace
        raise ValueError(f"{key} holds a control character; put it in single quotes")
    if re.search(r"(?<![\[\\])\^ (?![?*{])| \$", text):
        raise ValueError(f"{key} asks for a space at the start or end, where a header has none")
    found = pattern.search("\0")
    is_negation = "(?!" in text or "(?<!" in text
    has_blank_part = re.search(r"(^|(?<!\\)\|) (\||$)", text)
    if has_blank_part or (found and not found[0] and not is_negation):
        raise ValueError(
            f"{key} is empty or has an empty part, so it would be found in every series; "
            "complete it, or remove it"
        )


@dataclass(frozen=True)
class Naming:
    """A naming is what the rules say of an image. The first rule that sets a field counts."""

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
    """The profiles apply in order: the site's own, the vendors', then the one common to all."""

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
        self._profiles = [
            (path.name, validate(_Profile, read_table(path), str(path))) for path in paths
        ]
        self._cached = lru_cache(maxsize=1024)(self._name)

    def name(self, tags: Tags) -> Naming:
        """Apply the rules to the names in an image's header."""
        keywords = ("Manufacturer", "Modality", *_MATCHED.values())
        return self._cached(*(tags.get(keyword, ()) for keyword in keywords))

    def _name(self, *values: tuple[str, ...]) -> Naming:
        manufacturer, modality, *rest = (_normalise(value) for value in values)
        texts = dict(zip(_MATCHED, rest, strict=True))
        texts["description"] = texts["description"] or texts["protocol"]
        said: dict[str, object] = {}
        for name, profile in self._profiles:
            if profile.manufacturer and not profile.manufacturer.search(manufacturer):
                continue
            for rule in profile.rules:
                found = rule.modality.lower() in (modality, "any") and _search(rule, texts)
                if found:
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
    text = _composed("\\".join(values)).lower()
    text = text.removesuffix("(enhanced conversion)")  # added by highdicom
    return re.sub(rf"[\s_{_DASHES}-]+", " ", text).strip()


def _search(rule: Rule, texts: dict[str, str]) -> str:
    """Say what a rule found, or return "" if it does not apply."""
    if rule.unless and rule.unless.search(texts["description"]):
        return ""
    found = []
    for key, text in texts.items():
        if pattern := getattr(rule, key):
            match = pattern.search(text)
            if not match:
                return ""
            found.append(f"'{match[0].strip()}' in the {key.replace('_', ' ')}")
    return " and ".join(found)
