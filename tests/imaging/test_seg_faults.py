"""What writers get wrong in a SEG. Expected masks are the arrays that the files were made from."""

from dataclasses import replace

import numpy as np
import pytest

from pacsnode import sdk
from pacsnode.problems import Needs, Refused
from tests.imaging.reading import change, codes, only
from tests.imaging.test_regions import GRID, Z, box, mask_of, segmented

ODD = sdk.Grid.regular((9, 15, 17), (2, 1, 1))
SQUARE = sdk.Grid.regular((9, 15, 15), (2, 1, 1))
FINE = sdk.Grid.regular((18, 20, 20), (1, 1, 1))


def blocks(grid, *counts):
    """One segment for each count of slices."""
    array = np.zeros((*grid.shape, len(counts)), bool)
    for at, count in enumerate(counts):
        array[:count, 4:9, 2 + at : 6 + at, at] = True
    return array


def padded(array, grid, by, unit_bits):
    """A SEG from an unknown writer, which fills up each frame or each segment."""
    *images, seg = segmented(array, "BINARY", grid)
    counts = array.any(axis=(1, 2)).sum(axis=0)
    frames = seg.pixel_array
    pieces = frames if by == "frame" else np.split(frames, np.cumsum(counts)[:-1])
    bits = np.concatenate([np.pad(part.ravel(), (0, -part.size % unit_bits)) for part in pieces])
    seg.PixelData = np.packbits(np.pad(bits, (0, -len(bits) % 16)), bitorder="little").tobytes()
    del seg.ContributingEquipmentSequence
    return [*images, seg]


def masks_of(study, grid):
    return np.stack([region.on(grid) for region in study.regions], axis=-1)


def measures(seg):
    return seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence


@pytest.mark.parametrize(
    ("counts", "by", "unit_bits"),
    [((8,), "frame", 8), ((8,), "frame", 16), ((8, 8), "frame", 1), ((1, 1, 1, 1), "segment", 8)],
)
def test_padded_frames_are_read_in_their_place(read, counts, by, unit_bits):
    array = blocks(SQUARE, *counts)
    study = read(padded(array, SQUARE, by, unit_bits))
    np.testing.assert_array_equal(masks_of(study, SQUARE), array)


def test_padded_segments_are_read_in_their_place(read):
    array = blocks(SQUARE, 2, 2, 2, 2, 2)
    study = read(padded(array, SQUARE, "segment", 8))
    np.testing.assert_array_equal(masks_of(study, SQUARE), array)


@pytest.mark.parametrize("grid", [ODD, SQUARE], ids=["one spare bit", "seven spare bits"])
@pytest.mark.parametrize("counts", [(2,), (3,), (7,), (1, 1), (2, 3), (3, 3, 2)])
@pytest.mark.parametrize("by", ["frame", "segment"])
@pytest.mark.parametrize("unit_bits", [8, 16])
def test_no_padding_moves_a_segment(read, grid, counts, by, unit_bits):
    array = blocks(grid, *counts)
    study = read(padded(array, grid, by, unit_bits))
    try:
        outcome = "right" if np.array_equal(masks_of(study, grid), array) else "moved"
    except Refused as refusal:
        outcome = "refused" if "packed or padded" in str(refusal) else str(refusal)
    assert outcome in ("right", "refused")


@pytest.mark.parametrize("counts", [(2,), (1, 1), (2, 3)])
def test_packed_frames_whose_length_could_also_be_padded_are_read(read, counts):
    array = blocks(ODD, *counts)
    np.testing.assert_array_equal(masks_of(read(segmented(array, "BINARY", ODD)), ODD), array)


def test_packed_frames_of_an_unknown_writer_are_read_if_they_line_up(read):
    array = blocks(ODD, 3)
    np.testing.assert_array_equal(masks_of(read(padded(array, ODD, "frame", 1)), ODD), array)


@pytest.mark.parametrize("spacing_mm", [0.7, 1, 5, 6])
@pytest.mark.parametrize("thickness_mm", [2, 1.3])
def test_the_frames_overrule_a_declared_spacing(read, spacing_mm, thickness_mm):
    datasets = segmented(box(4, 4).astype("u1"), "BINARY")
    change(measures(datasets[-1]), SpacingBetweenSlices=spacing_mm, SliceThickness=thickness_mm)
    region = only(read(datasets).regions)
    np.testing.assert_array_equal(region.on(GRID), box(4, 4))
    if (spacing_mm, thickness_mm) == (1, 1.3):  # it may be a fine SEG that skips every other slice
        with pytest.raises(Refused, match="declares slices of 1 mm"):
            region.on(FINE)
    else:
        assert region.on(FINE).sum() == 64 * 10


def test_one_frame_is_one_slice_whatever_spacing_is_declared(read):
    datasets = segmented(box(4).astype("u1"), "BINARY")
    change(measures(datasets[-1]), SpacingBetweenSlices=10)
    np.testing.assert_array_equal(mask_of(read(datasets)), box(4))


def test_a_seg_twice_as_coarse_as_its_images_keeps_its_volume(read):
    datasets = segmented((box(4, 4) & (Z % 4 == 0)).astype("u1"), "BINARY")
    change(measures(datasets[-1]), SpacingBetweenSlices=4, SliceThickness=4)
    assert mask_of(read(datasets)).sum() == 64 * 6


def test_a_seg_lands_on_its_tilted_slices(read):
    tilted = replace(GRID, origins_mm=GRID.origins_mm + np.outer(range(9), (0, 0.9, 0)))
    study = read(segmented(box(4, 4).astype("u1"), "BINARY", tilted))
    np.testing.assert_array_equal(mask_of(study), box(4, 4))


def test_a_segment_knows_the_images_of_its_own_frames(read):
    *images, seg = segmented(np.stack([box(6), box(3, 2)], -1), "BINARY")
    uid_at = {image.ImagePositionPatient[2]: image.SOPInstanceUID for image in images}
    found = [region.source.instance_uids for region in read([*images, seg]).regions]
    assert found == [{uid_at[0]}, {uid_at[-2], uid_at[0], uid_at[2]}]


def test_a_segment_without_frames_is_named(read):
    study = read(segmented(np.stack([box(6), box(0)], -1), "BINARY"))
    assert only(study.regions).label == "s1"
    assert only(study.skipped).name.startswith("segment s2 in SEG")


def test_frames_of_an_undeclared_segment_are_refused(read):
    datasets = segmented(np.stack([box(6), box(3)], -1), "BINARY")
    del datasets[-1].SegmentSequence[1]
    study = read(datasets)
    assert (study.regions, codes(study)) == ([], ["bad_region"])
    assert "segment 2" in only(study.skipped).reason.message


def test_an_undeclared_value_in_a_label_map_is_refused(read):
    datasets = segmented(box(6).astype("u1") + box(3), "LABELMAP")
    del datasets[-1].SegmentSequence[-1]
    with pytest.raises(Refused, match="segment 2"):
        mask_of(read(datasets))


def test_a_small_frame_beyond_the_images_stops_the_region(read):
    *images, seg = segmented((box(9, 6) | box(1, 8) & (Z == 8)).astype("u1"), "BINARY")
    kept = [image for image in images if image.ImagePositionPatient[2] < 8]
    with pytest.raises(Needs, match="cover"):
        mask_of(read([*kept, seg]))


def test_occupancy_that_whole_voxels_would_misstate_is_refused(read):
    datasets = segmented(0.4 * box(6, 2) + 0.6 * box(3, 2), "FRACTIONAL")
    datasets[-1].SegmentationFractionalType = "OCCUPANCY"
    with pytest.raises(Refused, match="by half or more"):
        mask_of(read(datasets))
