"""Splitting series into parts: the images of one kind, on one set of parallel planes."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise

import numpy as np

from pacsnode.imaging.frames import Frame
from pacsnode.imaging.geometry import SAME_PLACE_MM, Floats, Grid
from pacsnode.imaging.instances import DicomInstance
from pacsnode.imaging.stack import series_name
from pacsnode.imaging.tags import Tags
from pacsnode.imaging.times import series_time
from pacsnode.imaging.vendors import Naming, VendorProfiles
from pacsnode.problems import Refused

_SAME_KIND = (
    "FrameOfReferenceUID",
    "Modality",
    "Rows",
    "Columns",
    "ImageType",
    "ComplexImageComponent",
)
_SAME_DIRECTION = 1e-3

_PAUSE = timedelta(seconds=3)
_MOST_PASSES = 5
"""A series with more is a perfusion or 4-D scan, which gives no stack for each time."""


@dataclass(frozen=True, eq=False)
class Part:
    """A part is the images of one series that are of one kind and lie in parallel planes."""

    frames: list[Frame]
    naming: Naming
    pass_number: int = 0
    """Which pass it is, from 1, if the series has several."""
    other_passes: tuple[Frame, ...] = ()
    """The frames of the other passes, without which this one is not known as a pass."""

    @property
    def tags(self) -> Tags:
        """Return the attributes of the earliest image."""
        return self.frames[0].tags

    @property
    def series_uid(self) -> str:
        """Return the Series Instance UID."""
        return self.frames[0].instance.series_uid

    @property
    def name(self) -> str:
        """Name the part for messages, by its series."""
        return series_name([self.tags.count("SeriesNumber")], self.tags.text("SeriesDescription"))

    @cached_property
    def id(self) -> str:
        """Return an ID that does not change as more images arrive, so choices can refer to it."""
        view = [round(value, 1) + 0.0 for value in _view(self.tags)]
        identity = self.series_uid, _kind(self.tags), view, self.naming.skip
        text = repr(identity) + (f" pass {self.pass_number}" if self.pass_number > 1 else "")
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    @cached_property
    def by_position(self) -> list[list[Frame]]:
        """Return the frames grouped by plane, in ascending order."""
        return by_position(self.frames)

    @cached_property
    def started(self) -> datetime | None:
        """Return the earliest acquisition time, or else the series time."""
        times = filter(None, (frame.acquired for frame in self.frames))
        return min(times, default=series_time(self.tags))

    @property
    def order(self) -> tuple[datetime, int, str]:
        """Return the key that sorts parts from the earliest."""
        return self.started or datetime.min, self.tags.count("SeriesNumber"), self.series_uid

    def is_parallel_to(self, other: "Part") -> bool:
        """Tell whether two parts hold the same kind of image in the same view."""
        return _kind(self.tags) == _kind(other.tags) and _same(_view(self.tags), _view(other.tags))


def split(frames: Iterable[Frame], vendors: VendorProfiles) -> list[Part]:
    """Split by series, orientation, matrix, image type, pass and what the vendor profiles say."""
    kinds: dict[tuple[str, object, Naming], dict[tuple[float, ...], list[Frame]]] = {}
    for frame in _without_scrambled_references(list(frames)):
        kind = frame.instance.series_uid, _kind(frame.tags), vendors.name(frame.tags)
        kinds.setdefault(kind, {}).setdefault(_view(frame.tags), []).append(frame)
    parts = []
    for (_, _, naming), views in kinds.items():
        # Scanners round the directions differently from slice to slice.
        merged: dict[tuple[float, ...], list[Frame]] = {}
        for view in sorted(views):
            twin = next((other for other in merged if _same(view, other)), view)
            merged.setdefault(twin, []).extend(views[view])
        parts += [Part(sorted(members, key=_age), naming) for members in merged.values()]
    parts = [one for part in _with_halves_rejoined(parts) for one in _by_pass(part)]
    return sorted(parts, key=lambda part: (part.order, part.id))


def _with_halves_rejoined(parts: list[Part]) -> list[Part]:
    """Join the parts of one volume that differ only by extra values in ImageType."""
    by_series: dict[str, list[Part]] = {}
    for part in sorted(parts, key=lambda part: (len(part.tags.words("ImageType")), part.id)):
        siblings = by_series.setdefault(part.series_uid, [])
        matches = [index for index, other in enumerate(siblings) if _continues(part, other)]
        if len(matches) == 1:
            frames = sorted(siblings[matches[0]].frames + part.frames, key=_age)
            siblings[matches[0]] = Part(frames, part.naming)
        else:
            siblings.append(part)
    return [part for siblings in by_series.values() for part in siblings]


def _continues(part: Part, other: Part) -> bool:
    """Tell whether a part has the other's image type and more, and only other positions."""
    if part.naming != other.naming or not _same(_view(part.tags), _view(other.tags)):
        return False
    if any(part.tags.get(key) != other.tags.get(key) for key in _SAME_KIND if key != "ImageType"):
        return False
    plain = min((frame.tags.words("ImageType") for frame in other.frames), key=len)
    # The third value tells a magnitude from a phase image, or a slice from a localiser.
    if len(plain) < 3 or not set(plain) <= set(part.tags.words("ImageType")):
        return False
    together = by_position(part.frames + other.frames)
    return len(together) == len(part.by_position) + len(other.by_position)


def _by_pass(part: Part) -> list[Part]:
    passes = _passes_of(part.frames, directions(part.tags)[2])
    if len(passes) == 1:
        return [part]
    return [
        Part(
            own,
            part.naming,
            number,
            tuple(frame for one in passes if one is not own for frame in one),
        )
        for number, own in enumerate(passes, start=1)
    ]


def _without_scrambled_references(frames: list[Frame]) -> list[Frame]:
    """Ignore FrameOfReferenceUID in a series whose anonymiser gave each file its own."""
    references: dict[str, dict[DicomInstance, str]] = {}
    for frame in frames:
        files = references.setdefault(frame.instance.series_uid, {})
        files[frame.instance] = frame.tags.text("FrameOfReferenceUID")
    scrambled = {
        uid for uid, by_file in references.items() if 1 < len(by_file) == len({*by_file.values()})
    }
    return [
        replace(frame, tags=Tags(frame.tags, FrameOfReferenceUID=()))
        if frame.instance.series_uid in scrambled
        else frame
        for frame in frames
    ]


def check_geometry(frame: Frame) -> None:
    """Refuse an image that cannot be placed in the patient."""
    tags = frame.tags
    needed = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}
    for keyword, length in needed.items():
        if len(tags.numbers(keyword)) != length:
            raise Refused("no_geometry", f"The images have no usable {keyword}.")
    ax, ay, az, dx, dy, dz = tags.numbers("ImageOrientationPatient")
    errors = ax * ax + ay * ay + az * az - 1, dx * dx + dy * dy + dz * dz - 1
    if max(map(abs, (*errors, ax * dx + ay * dy + az * dz))) > 0.01:
        raise Refused("no_geometry", "ImageOrientationPatient is not two perpendicular directions.")
    if min(tags.numbers("PixelSpacing")) <= 0:
        raise Refused("no_geometry", f"PixelSpacing is {tags.text('PixelSpacing')}.")


def directions(tags: Tags) -> Floats:
    """Return the unit vectors across and down an image, and its normal."""
    across, down = np.reshape(tags.numbers("ImageOrientationPatient"), (2, 3))
    vectors = np.array([across, down, np.cross(across, down)])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def by_position(frames: list[Frame]) -> list[list[Frame]]:
    """Group parallel frames by plane, in ascending order along their normal."""
    points = np.array([frame.tags.numbers("ImagePositionPatient") for frame in frames])
    offsets = points @ directions(frames[0].tags)[2]
    order = np.argsort(offsets, kind="stable")
    starts = np.flatnonzero(np.diff(offsets[order]) > SAME_PLACE_MM) + 1
    return [
        sorted((frames[index] for index in indices), key=_age)
        for indices in np.split(order, starts)
    ]


def grid_of(planes: list[list[Frame]]) -> Grid:
    """Return the grid of frames that are grouped by plane. Its thickness is left at 0."""
    tags = planes[0][0].tags
    across, down, _ = directions(tags)
    origins = np.array([plane[0].tags.numbers("ImagePositionPatient") for plane in planes])
    between_rows, between_columns = tags.numbers("PixelSpacing")
    rows, columns = tags.count("Rows"), tags.count("Columns")
    return Grid(origins, across, down, (between_rows, between_columns), rows, columns, 0)


def _age(frame: Frame) -> tuple[datetime, int, int]:
    return frame.acquired or datetime.min, frame.tags.count("InstanceNumber"), frame.index


def _kind(tags: Tags) -> tuple[tuple[str, ...] | None, ...]:
    return tuple(map(tags.get, _SAME_KIND))


def _view(tags: Tags) -> tuple[float, ...]:
    return tags.numbers("ImageOrientationPatient") + tags.numbers("PixelSpacing")


def _same(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    return all(abs(a - b) < _SAME_DIRECTION for a, b in zip(first, second, strict=True))


def _passes_of(frames: list[Frame], normal: Floats) -> list[list[Frame]]:
    """Divide parallel frames, oldest first, into passes. Most series have one.

    Contrast medium moves and the patient breathes between two passes of a CT over the same part of
    the body, so their slices are never mixed.
    """
    if frames[0].tags.text("Modality") != "CT":
        return [frames]
    acquisitions = _acquisitions(frames)
    if len(acquisitions) == 1:
        return [frames]
    passes: list[list[Frame]] = []
    covered_mm = np.empty(0)
    for acquisition in acquisitions:
        points = [frame.tags.numbers("ImagePositionPatient") for frame in acquisition]
        offsets_mm = np.array(points) @ normal
        thickness_mm = acquisition[0].tags.number("SliceThickness") or np.inf
        if not passes or _goes_back_over(offsets_mm, covered_mm, thickness_mm):
            passes.append([])
            covered_mm = np.empty(0)
        passes[-1] += acquisition
        covered_mm = np.append(covered_mm, offsets_mm)
    return passes if len(passes) <= _MOST_PASSES else [frames]


def _acquisitions(frames: list[Frame]) -> list[list[Frame]]:
    """Group frames by AcquisitionNumber and by pauses. A sequential scan has many in one pass."""
    pauses = 0
    groups = {(frames[0].tags.count("AcquisitionNumber"), pauses): [frames[0]]}
    for before, frame in pairwise(frames):
        if before.acquired and frame.acquired and frame.acquired - before.acquired > _PAUSE:
            pauses += 1
        groups.setdefault((frame.tags.count("AcquisitionNumber"), pauses), []).append(frame)
    return list(groups.values())


def _goes_back_over(new_mm: Floats, old_mm: Floats, thickness_mm: float) -> bool:
    """Tell whether new slices image again what old ones did, apart from one slice at a seam."""
    within = (new_mm > old_mm.min() - SAME_PLACE_MM) & (new_mm < old_mm.max() + SAME_PLACE_MM)
    again = within & (np.abs(new_mm[:, None] - old_mm).min(axis=1) < 0.9 * thickness_mm)
    is_seam = again.sum() == 1 and not within.all()
    return bool(again.any() and not is_seam)
