"""Regions from a DICOM Segmentation: binary, fractional or label map, overlapping or not."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydicom import Dataset, dcmread

from pacsnode.imaging import limits
from pacsnode.imaging.frames import Frame, frames_of
from pacsnode.imaging.geometry import Grid
from pacsnode.imaging.instances import Instance
from pacsnode.imaging.parts import by_position, check_geometry, directions
from pacsnode.imaging.regions import packing, raster
from pacsnode.imaging.regions.raster import Raster
from pacsnode.imaging.regions.region import (
    Contents,
    Region,
    Source,
    check_unique,
    origin_of,
    source_name,
)
from pacsnode.problems import Reason, Refused

SOP_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")

_AGAIN = "Export it again."
_ONE_VOLUME = "Export one segment for each view and phase."
_SEAL = "Segments as written: sha256 "
_EMPTY = Reason("no_contours", "It has no frames.")
_SPACING_TOLERANCE = 0.1
_OCCUPANCY_TOLERANCE = 0.1


@dataclass(frozen=True)
class _File:
    """What all segments of one SEG share."""

    frames: list[Frame]
    layouts: list[packing.Layout]
    labels: list[int] | None
    """The values that a label map may hold. Other kinds of SEG have None."""
    full_occupancy: int | None
    """The value of a whole voxel, if values are the share of a voxel that a segment fills."""


def read_seg(instance: Instance) -> Contents:
    dataset, frames = instance.header(), frames_of(instance)
    for frame in frames:
        check_geometry(frame)
    numbers = [int(segment.SegmentNumber) for segment in dataset.SegmentSequence]
    check_unique("segment", numbers)
    kind, padding = dataset.get("SegmentationType"), dataset.get("PixelPaddingValue")
    full = int(dataset.MaximumFractionalValue) if kind == "FRACTIONAL" else 1
    if not 0 < full < 256:
        raise Refused("bad_region", f"Its MaximumFractionalValue is {full}.", _AGAIN)
    if kind != "LABELMAP":
        _check_declared({frame.tags.count("ReferencedSegmentNumber") for frame in frames}, numbers)
    layouts = packing.layouts_of(frames)
    if len(layouts) > 1 and is_untouched(dcmread(instance.path, force=True)):
        layouts = layouts[:1]  # pacsnode writes the standard layout
    file = _File(
        frames,
        layouts,
        [0, padding or 0, *numbers] if kind == "LABELMAP" else None,
        full if full > 1 and dataset.get("SegmentationFractionalType") == "OCCUPANCY" else None,
    )
    series = dataset.get("ReferencedSeriesSequence", [])
    source = Source(
        instance.path,
        source_name("SEG", instance),
        instance,
        frozenset(str(each.SeriesInstanceUID) for each in series),
        frozenset(
            str(image.ReferencedSOPInstanceUID)
            for each in series
            for image in each.get("ReferencedInstanceSequence", [])
        ),
        created=f"{dataset.get('ContentDate', '')}{dataset.get('ContentTime', '')}",
        is_correction=bool(_seals(dataset)),
    )
    found = Contents()
    for number, segment in zip(numbers, dataset.SegmentSequence, strict=True):
        label = str(segment.get("SegmentLabel") or f"Segment {number}").strip()
        if kind == "LABELMAP":
            own, inside = frames, (number, number)
            if number == padding or _is_background(segment):
                continue
        else:
            own = [each for each in frames if each.tags.count("ReferencedSegmentNumber") == number]
            inside = ((full + 1) // 2, 255)  # at least half
        # An editor leaves the type of the draft that it started from.
        algorithm = (
            "SEMIAUTOMATIC" if source.is_correction else segment.get("SegmentAlgorithmType", "")
        )
        if not own:
            found.left_out.append((f"segment {label}", _EMPTY))
            continue
        found.drawings.append(
            Region(
                label,
                number,
                replace(source, instance_uids=_drawn_on(dataset, own) or source.instance_uids),
                instance.tags.text("FrameOfReferenceUID"),
                origin_of(algorithm, dataset.get("ContentCreatorName"), instance),
                partial(_rasterise, label, file, own, inside, source.series_uids),
            )
        )
    return found


def _check_declared(used: set[int], declared: list[int]) -> None:
    """Refuse pixels of an unknown segment: they may be part of another, or all may be misnamed."""
    unknown = used.difference(declared)
    if unknown:
        message = f"The SEG has pixels of segment {min(unknown)}, which it does not declare."
        raise Refused("bad_region", message, _AGAIN)


def _drawn_on(dataset: Dataset, frames: list[Frame]) -> frozenset[str]:
    """Return the SOP instances that some frames name as their source images."""
    groups = dataset.get("PerFrameFunctionalGroupsSequence")
    return frozenset(
        str(image.ReferencedSOPInstanceUID)
        for frame in (frames if groups else [])
        for derivation in groups[frame.index].get("DerivationImageSequence", [])
        for image in derivation.get("SourceImageSequence", [])
        if image.get("ReferencedSOPInstanceUID")
    )


def _is_background(segment: Dataset) -> bool:
    types = segment.get("SegmentedPropertyTypeCodeSequence", [])
    return any(each.get("CodeValue") == "125040" for each in types)


def _rasterise(
    label: str,
    file: _File,
    frames: list[Frame],
    inside: tuple[int, int],
    drawn_on: frozenset[str],
    target: Grid,
) -> Raster:
    planes = by_position(frames)
    grid = _grid_of(planes)
    slab_mm = _slab_mm(label, frames[0], grid, target, bool(drawn_on & target.series_uids))
    mask, occupied = np.zeros(grid.shape, bool), np.zeros(len(planes))
    wanted = [(z, frame.index) for z, plane in enumerate(planes) for frame in plane]
    values = packing.frame_values(file.frames, file.layouts, [index for _, index in wanted])
    for (z, _), plane in zip(wanted, values, strict=True):
        marked = (plane >= inside[0]) & (plane <= inside[1])
        if marked.any() and mask[z].any() and (marked != mask[z]).any():
            raise Refused(
                "bad_region",
                "A segment has different frames at one position, as one over several phases does.",
                _ONE_VOLUME,
            )
        mask[z] |= marked
        if file.labels:
            _check_declared(set(np.unique(plane[plane != 0]).tolist()), file.labels)
        if file.full_occupancy:
            occupied[z] = max(occupied[z], plane.sum() / file.full_occupancy)
    if occupied.any() and abs(mask.sum() / occupied.sum() - 1) > _OCCUPANCY_TOLERANCE:
        raise Refused(
            "bad_region",
            f"Segment {label} fills {occupied.sum():,.1f} voxels in all, but {mask.sum():,} of "
            "them by half or more, so whole voxels would misstate it.",
            "Export it as a binary segment.",
        )
    return raster.resample(mask, replace(grid, thickness_mm=slab_mm), slab_mm, target)


def _grid_of(planes: list[list[Frame]]) -> Grid:
    """Return the grid of a segment's planes, which has no thickness yet."""
    frames, tags = [frame for plane in planes for frame in plane], planes[0][0].tags
    rows, columns = tags.count("Rows"), tags.count("Columns")
    if len(planes) * rows * columns > limits.MASK_VOXELS:
        raise Refused("too_large", f"A segment has over {limits.MASK_VOXELS:,} voxels.")
    if _spread(frames, "ImageOrientationPatient") > 0.01:
        raise Refused("bad_region", "The frames of a segment are not parallel.", _ONE_VOLUME)
    if _spread(frames, "PixelSpacing") > 0.001:
        raise Refused("bad_region", "The frames of a segment differ in pixel size.", _ONE_VOLUME)
    if any(_spread(plane, "ImagePositionPatient") > 0.1 for plane in planes):
        message = "A segment has frames side by side in one plane."
        raise Refused("bad_region", message, "Export it with one frame for each slice.")
    across, down, _ = directions(tags)
    origins = np.array([plane[0].tags.numbers("ImagePositionPatient") for plane in planes])
    between_rows, between_columns = tags.numbers("PixelSpacing")
    return Grid(origins, across, down, (between_rows, between_columns), rows, columns, 0)


def _spread(frames: list[Frame], keyword: str) -> float:
    return float(np.ptp([frame.tags.numbers(keyword) for frame in frames], axis=0).max())


def _slab_mm(label: str, frame: Frame, own: Grid, target: Grid, is_drawn_on_target: bool) -> float:
    """Return the thickness that each frame stands for.

    Empty frames are left out, so a gap between frames may be any multiple of it. Writers put many
    things into SpacingBetweenSlices, so it counts only as far as the frames bear it out.
    """
    thickness_mm = abs(frame.tags.number("SliceThickness") or 0)
    spacing_mm = abs(frame.tags.number("SpacingBetweenSlices") or 0)
    stated_mm = [value for value in (spacing_mm, thickness_mm) if value]
    gaps_mm = np.diff(own.offsets_mm)
    least_mm = float(gaps_mm.min(initial=np.inf))
    is_borne_out = [abs(least_mm / value - 1) < _SPACING_TOLERANCE for value in stated_mm]
    slices = raster.slices_under(own, target)
    if slices is not None:
        one_slice_mm = float(np.diff(target.offsets_mm).min(initial=target.spacing_mm[0]))
        is_thin = min(stated_mm, default=0) < raster.ADJACENT * target.spacing_mm[0]
        is_coarser = bool(spacing_mm) and is_borne_out[0] and least_mm > 1.5 * one_slice_mm
        follows_target = is_drawn_on_target or not spacing_mm
        if 1 in np.diff(slices) or (follows_target and is_thin and not is_coarser):
            return one_slice_mm
    if any(is_borne_out):
        return least_mm
    if not stated_mm:
        raise Refused("bad_region", "The SEG gives neither slice spacing nor thickness.", _AGAIN)
    multiples = gaps_mm / stated_mm[0]
    is_on_lattice = np.allclose(multiples, np.rint(multiples).clip(1), atol=_SPACING_TOLERANCE)
    is_even = len(gaps_mm) > 1 and np.ptp(gaps_mm) < _SPACING_TOLERANCE * least_mm
    if is_even and not is_on_lattice:
        return least_mm
    if is_even or not is_on_lattice:
        raise Refused(
            "bad_region",
            f"The SEG of {label} declares slices of {stated_mm[0]:g} mm, but its nearest frames "
            f"are {least_mm:g} mm apart.",
            "Export it again on the slices of the images, with no slice skipped.",
        )
    return stated_mm[0]


def seal_of(dataset: Dataset) -> str:
    """A digest of a SEG's labels and voxels, which outlasts transcoding and coerced headers.

    The node writes it into each SEG, to tell its untouched result from a corrected copy.
    """
    try:
        return _SEAL + _digest(dataset)
    except Exception:  # noqa: BLE001 - what is too damaged to read is not as it was written
        return "unreadable"


def _digest(dataset: Dataset) -> str:
    digest = hashlib.sha256()
    for segment in dataset.get("SegmentSequence", []):
        digest.update(f"{segment.get('SegmentNumber')} {segment.get('SegmentLabel')}\n".encode())
    plain = dataset.file_meta.TransferSyntaxUID.is_little_endian and dataset.BitsAllocated == 1
    if plain and not dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        bits = bytes(dataset.PixelData)
    else:
        bits = np.packbits(dataset.pixel_array > 0, bitorder="little").tobytes()
    digest.update(bits.rstrip(b"\0"))
    return digest.hexdigest()


def is_untouched(dataset: Dataset) -> bool:
    """Whether a SEG is one that a pacsnode wrote, with its segments as they were."""
    try:
        seals = _seals(dataset)
    except Exception:  # noqa: BLE001 - as above
        return False
    return bool(seals) and seal_of(dataset) in seals


def _seals(dataset: Dataset) -> list[str]:
    equipment = dataset.get("ContributingEquipmentSequence", [])
    notes = (str(each.get("ContributionDescription", "")) for each in equipment)
    return [note for note in notes if note.startswith(_SEAL)]
