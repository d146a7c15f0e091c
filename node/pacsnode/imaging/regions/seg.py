"""Regions from a DICOM Segmentation: binary, fractional or label map, overlapping or not."""

import hashlib
import math
from dataclasses import replace
from functools import partial

import numpy as np
from pydicom import Dataset

from pacsnode.imaging import limits
from pacsnode.imaging.frames import Frame, frames_of
from pacsnode.imaging.geometry import Grid, Mask
from pacsnode.imaging.instances import Instance
from pacsnode.imaging.parts import by_position, check_geometry, directions
from pacsnode.imaging.pixels import stored_values
from pacsnode.imaging.regions import raster
from pacsnode.imaging.regions.region import Region, Source, check_unique, origin_of, source_name
from pacsnode.problems import Refused

SOP_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")

_AGAIN = "Export it again."
_ONE_VOLUME = "Export one segment for each view and phase."
_SEAL = "Segments as written: sha256 "


def read_seg(instance: Instance) -> list[Region]:
    dataset, frames = instance.header(), frames_of(instance)
    for frame in frames:
        check_geometry(frame)
    _check_length(instance)
    check_unique("segment", (int(each.SegmentNumber) for each in dataset.SegmentSequence))
    kind = dataset.get("SegmentationType")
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
    regions = []
    for segment in dataset.SegmentSequence:
        number = int(segment.SegmentNumber)
        if kind == "LABELMAP":
            own, inside = frames, (number, number)
            if number == dataset.get("PixelPaddingValue") or _is_background(segment):
                continue
        else:
            own = [each for each in frames if each.tags.count("ReferencedSegmentNumber") == number]
            full = int(dataset.MaximumFractionalValue) if kind == "FRACTIONAL" else 1
            if not 0 < full < 256:
                raise Refused("bad_region", f"Its MaximumFractionalValue is {full}.", _AGAIN)
            inside = ((full + 1) // 2, 255)  # at least half
        # An editor leaves the type of the draft that it started from.
        algorithm = (
            "SEMIAUTOMATIC" if source.is_correction else segment.get("SegmentAlgorithmType", "")
        )
        if own:
            regions.append(
                Region(
                    str(segment.get("SegmentLabel") or f"Segment {number}").strip(),
                    number,
                    replace(source, instance_uids=_drawn_on(dataset, own) or source.instance_uids),
                    instance.tags.text("FrameOfReferenceUID"),
                    origin_of(algorithm, dataset.get("ContentCreatorName"), instance),
                    partial(_rasterise, own, inside),
                )
            )
    return regions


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


def _check_length(instance: Instance) -> None:
    """Read with too few rows or columns, the frames would make another region."""
    tags, frames = instance.tags, instance.frame_count
    bits = tags.count("Rows") * tags.count("Columns") * tags.count("BitsAllocated")
    # Some writers fill each frame up to a whole byte, and the value to an even length.
    least, most = math.ceil(frames * bits / 8), frames * math.ceil(bits / 8) + 1
    if instance.pixel_bytes and not least <= instance.pixel_bytes <= most:
        message = f"Its header declares {least:,} bytes of pixels, not {instance.pixel_bytes:,}."
        raise Refused("bad_region", message, _AGAIN)


def _is_background(segment: Dataset) -> bool:
    types = segment.get("SegmentedPropertyTypeCodeSequence", [])
    return any(each.get("CodeValue") == "125040" for each in types)


def _rasterise(frames: list[Frame], inside: tuple[int, int], target: Grid) -> tuple[Mask, float]:
    planes, tags = by_position(frames), frames[0].tags
    shape = len(planes), tags.count("Rows"), tags.count("Columns")
    if np.prod(shape) > limits.MASK_VOXELS:
        raise Refused("too_large", f"A segment has over {limits.MASK_VOXELS:,} voxels.")
    views = np.array([frame.tags.numbers("ImageOrientationPatient") for frame in frames])
    if np.ptp(views, axis=0).max() > 0.01:
        raise Refused("bad_region", "The frames of a segment are not parallel.", _ONE_VOLUME)
    across, down, normal = directions(tags)
    origins = np.array([plane[0].tags.numbers("ImagePositionPatient") for plane in planes])
    # Empty frames are left out, so the gaps between frames only bound the slab that each is.
    declared = abs(tags.number("SpacingBetweenSlices") or 0)
    on_slices = np.abs((origins @ target.normal)[:, None] - target.offsets_mm).min(axis=1) < 0.1
    if not declared and on_slices.any() and abs(normal @ target.normal) > 0.999:
        declared = target.spacing_mm[0]
    slab_mm = declared or tags.number("SliceThickness") or 0
    if slab_mm <= 0:
        raise Refused("bad_region", "The SEG gives neither slice spacing nor thickness.")
    slab_mm = min([slab_mm, *np.diff(origins @ normal)])
    mask = np.zeros(shape, bool)
    wanted = [(z, frame.index) for z, plane in enumerate(planes) for frame in plane]
    values = stored_values(frames[0].instance, [index for _, index in wanted])
    for (z, _), plane in zip(wanted, values, strict=True):
        marked = (plane >= inside[0]) & (plane <= inside[1])
        if marked.any() and mask[z].any() and (marked != mask[z]).any():
            raise Refused(
                "bad_region",
                "A segment has different frames at one position, as one over several phases does.",
                _ONE_VOLUME,
            )
        mask[z] |= marked
    between_rows, between_columns = tags.numbers("PixelSpacing")
    grid = Grid(origins, across, down, (between_rows, between_columns), *shape[1:], slab_mm)
    return raster.resample(mask, grid, slab_mm, target)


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
