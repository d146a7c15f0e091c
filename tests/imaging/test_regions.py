"""RTSTRUCT and SEG. Expected masks come from the shapes' own equations."""

from copy import deepcopy

import highdicom
import numpy as np
import pytest
from pydicom.sr.codedict import codes as concepts
from pydicom.uid import generate_uid

from pacsnode import sdk
from pacsnode.imaging.writing import item
from pacsnode.problems import Needs, Refused
from tests.imaging.reading import SHORT_AXIS, change, codes, only

GRID = sdk.Grid.regular((9, 20, 20), (2, 1, 1))
Z, Y, X = np.meshgrid(np.arange(-8, 9, 2), *2 * [np.arange(-9.5, 10)], indexing="ij")


def square(half_mm, z=0):
    return [(x * half_mm, y * half_mm, z) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]


def box(half_mm, half_z_mm=0):
    return (abs(X) < half_mm) & (abs(Y) < half_mm) & (abs(Z) <= half_z_mm)


def drawn(*rois, on=None):
    """A CT on GRID and an RTSTRUCT with the polygons given, drawn on it or on another grid."""
    phantom = sdk.Phantom()
    series = phantom.ct(np.zeros(GRID.shape), GRID)
    source = phantom.mr(np.zeros(on.shape), on) if on else series
    empty = np.zeros(source.grid.shape, bool)
    structures = phantom.regions(source, {f"roi{n}": empty for n in range(len(rois))})
    for roi, polygons in zip(structures.ROIContourSequence, rois, strict=True):
        roi.ContourSequence = [
            item(
                ContourGeometricType="CLOSED_PLANAR",
                ContourData=[f"{value:.4f}" for value in np.ravel(polygon)],
            )
            for polygon in polygons
        ]
    return [*series.images, structures]


def mask_of(study):
    return only(study.regions).on(only(study.stacks).grid)


KEYHOLE = [*square(6), square(6)[0], square(3)[0], *square(3)[::-1]]


@pytest.mark.parametrize(
    ("polygons", "expected"),
    [
        ([square(6)], box(6)),
        ([square(6), square(6)], box(6)),
        ([square(6), square(3)], box(6) & ~box(3)),
        ([square(6), square(3)[::-1], square(1)], box(6) & ~box(3) | box(1)),
        ([KEYHOLE], box(6) & ~box(3)),
        ([square(6, z=0.3)], box(6)),
        ([square(10)], box(10)),
        ([square(4, -4), square(4, 4)], box(4, 4) & (abs(Z) == 4)),
    ],
    ids=["plain", "twice", "hole", "island", "keyhole", "rounded", "whole image", "sparse"],
)
def test_contours_are_filled_by_the_even_odd_rule(read, polygons, expected):
    np.testing.assert_array_equal(mask_of(read(drawn(polygons))), expected)


def test_a_wall_is_the_outer_region_less_the_inner(read):
    outer, inner = read(drawn([square(6)], [square(3)])).regions
    np.testing.assert_array_equal(outer.minus(inner, "wall").on(GRID), box(6) & ~box(3))


def test_contours_of_a_coarser_series_fill_the_slices_between(read):
    coarse = sdk.Grid.regular((3, 20, 20), (6, 1, 1))
    study = read(drawn([square(4, z) for z in (-6, 0, 6)], on=coarse))
    np.testing.assert_array_equal(mask_of(study), box(4, 9))


def test_contours_of_a_finer_series_do_not_cancel(read):
    study = read(drawn([square(4, -0.3), square(4, 0.3)]))
    np.testing.assert_array_equal(mask_of(study), box(4))


def test_a_sphere_drawn_on_oblique_planes_is_a_sphere_on_axial_ones(read):
    turn = np.linspace(0, 2 * np.pi, 60, endpoint=False)[:, None]
    circle = np.cos(turn) * SHORT_AXIS.across + np.sin(turn) * SHORT_AXIS.down
    planes = [h * SHORT_AXIS.normal + np.sqrt(49 - h * h) * circle for h in np.arange(-6.5, 7)]
    mask, radius = mask_of(read(drawn(planes))), np.sqrt(X**2 + Y**2 + Z**2)
    assert mask[radius < 6.4].all()
    assert not mask[radius > 7.6].any()
    assert GRID.volume_ml(mask) == pytest.approx(4 / 3 * np.pi * 0.7**3, rel=0.04)


def test_points_are_landmarks(read):
    phantom = sdk.Phantom()
    phantom.regions(phantom.ct(np.zeros(GRID.shape), GRID), {}, {"RV insertion": (1, -2, 3.5)})
    study = read(phantom)
    landmark = only(study.landmarks)
    assert (landmark.label, list(landmark.point_mm)) == ("RV insertion", [1, -2, 3.5])
    assert study.regions == []


@pytest.mark.parametrize("sequence", ["StructureSetROISequence", "ROIContourSequence"])
def test_two_rois_with_one_number_are_refused(read, sequence):
    *images, structures = drawn([square(4)], [square(6)])
    second = getattr(structures, sequence)[1]
    setattr(second, "ROINumber" if "ROINumber" in second else "ReferencedROINumber", 1)
    study = read([*images, structures])
    assert study.regions == []
    assert "ROI 1 twice" in only(study.skipped).reason.message


def test_a_region_over_a_missing_slice_waits(read):
    datasets = drawn([square(4, z) for z in range(-8, 9, 2)])
    del datasets[4]
    with pytest.raises(Needs, match="cover"):
        mask_of(read(datasets))


def test_a_region_in_another_frame_of_reference_is_refused(read):
    datasets = drawn([square(4)])
    change(datasets[:-1], FrameOfReferenceUID="1.2.3")
    with pytest.raises(Refused, match="frames of reference"):
        mask_of(read(datasets))


def test_a_damaged_contour_is_refused(read):
    with pytest.raises(Refused, match="not a list of points"):
        mask_of(read(drawn([[1, 2, 3, 4]])))


def test_a_structure_set_without_contours_says_so(read):
    assert codes(read(drawn([]))) == ["no_contours"]


def segmented(array, kind, grid=GRID):
    images = sdk.Phantom(vendor="siemens").ct(np.zeros(grid.shape), grid).images
    segments = [
        highdicom.seg.SegmentDescription(
            n, f"s{n}", concepts.SCT.Tissue, concepts.SCT.Mass, "MANUAL"
        )
        for n in range(1, (array.shape[3] if array.ndim == 4 else int(np.ceil(array.max()))) + 1)
    ]
    seg = highdicom.seg.Segmentation(
        images, array, kind, segments, generate_uid(), 9, generate_uid(), 1, "Maker", "M", "1", "1"
    )
    return [*images, seg]


APART = box(3, 6) & (abs(Z) == 6)


@pytest.mark.parametrize(
    ("kind", "array", "expected"),
    [
        ("BINARY", np.stack([box(6, 2), box(3, 4)], -1), [box(6, 2), box(3, 4)]),
        ("BINARY", APART.astype("u1"), [APART]),
        ("FRACTIONAL", 0.4 * box(6, 2) + 0.2 * box(3, 2), [box(3, 2)]),
        ("LABELMAP", box(6, 2).astype("u1") + box(3, 2), [box(6, 2) & ~box(3, 2), box(3, 2)]),
    ],
    ids=["overlapping", "empty frames left out", "fractional", "label map"],
)
def test_each_kind_of_seg_is_read(read, kind, array, expected):
    regions = read(segmented(array, kind)).regions
    np.testing.assert_array_equal([region.on(GRID) for region in regions], expected)


def test_a_seg_with_more_pixels_than_it_declares_is_refused(read):
    *images, seg = segmented(box(6, 2).astype("u1"), "BINARY")
    seg.Rows = 10
    study = read([*images, seg])
    assert (study.regions, codes(study)) == ([], ["bad_region"])


def test_a_segment_over_two_phases_is_not_merged_into_one(read):
    *images, seg = segmented((box(6) | box(3, 2) & (Z == 2)).astype("u1"), "BINARY")
    first, second = seg.PerFrameFunctionalGroupsSequence
    second.PlanePositionSequence = deepcopy(first.PlanePositionSequence)
    with pytest.raises(Refused, match="several phases"):
        mask_of(read([*images, seg]))
