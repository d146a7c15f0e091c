"""What is joined, what is split and what is left out."""

import numpy as np
import pytest
from pydicom.uid import SecondaryCaptureImageStorage

from pacsnode import sdk
from pacsnode.imaging.stack import Role
from pacsnode.imaging.writing import item
from pacsnode.problems import Refused
from tests.imaging.reading import (
    AXIAL,
    SHORT_AXIS,
    change,
    codes,
    copies,
    delay,
    images_of,
    new_series,
    only,
    ramp,
)
from tests.imaging.rewriting import enhanced


def test_each_slice_has_its_own_slope(read):
    images, values = images_of(Role.CT, "siemens")
    for number, image in enumerate(images, start=1):
        image.RescaleSlope = number
    expected = (values + 1024) * np.reshape([1, 2, 3, 4], (4, 1, 1)) - 1024
    np.testing.assert_array_equal(only(read(images).stacks).read(), expected)


def test_the_first_real_world_mapping_replaces_the_rescale(read):
    images, values = images_of(Role.T1_MAP, "philips")
    mappings = [
        item(
            RealWorldValueSlope=slope,
            RealWorldValueIntercept=0.0,
            MeasurementUnitsCodeSequence=[item(CodeValue=unit)],
        )
        for slope, unit in ((2.0, "ms"), (0.002, "s"))
    ]
    change(images, RescaleSlope=3, RescaleIntercept=0, RealWorldValueMappingSequence=mappings)
    stack = only(read(images).stacks)
    assert stack.unit == "ms"
    np.testing.assert_array_equal(stack.read(), 2 * values)


def test_bits_above_those_stored_are_ignored(read):
    images, values = images_of(Role.MR)
    for image in change(images, BitsStored=12, HighBit=11):
        image.PixelData = (np.frombuffer(image.PixelData, "<i2") | 0x5000).tobytes()
    np.testing.assert_array_equal(only(read(images).stacks).read(), values)


@pytest.mark.parametrize("role", [Role.CINE, Role.LGE, Role.T1_MAP])
@pytest.mark.parametrize("in_new_series", [False, True])
def test_the_later_of_a_repeated_slice_wins(read, role, in_new_series):
    images, values = images_of(role)
    position = images[0].ImagePositionPatient  # GE starts at the last slice
    again = delay(copies([each for each in images if each.ImagePositionPatient == position]), 120)
    stack = only(read((new_series(again, 0) if in_new_series else again) + images).stacks)
    values[..., -1, :, :] += 1
    assert stack.role is role
    np.testing.assert_array_equal(stack.read(), values)
    assert "repeated" in only(stack.notes)


def test_a_whole_stack_acquired_again_is_another_stack(read):
    images, _ = images_of(Role.CINE)
    stacks = read(images + delay(new_series(copies(images), 2), 120)).stacks
    assert [each.shape for each in stacks] == 2 * [(6, 4, 6, 5)]


@pytest.mark.parametrize("holds", [[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]])
def test_series_of_two_slices_are_joined_in_any_order(read, holds):
    images, values = images_of(Role.CINE, "philips")
    for hold in (0, 1):
        new_series([each for n, each in enumerate(images) if holds[n // 6] == hold], hold + 1)
    np.testing.assert_array_equal(only(read(images).stacks).read(), values)


def test_a_stack_planned_again_a_little_higher_is_another_stack(read):
    images, _ = images_of(Role.CINE)
    again = delay(new_series(copies(images), 2), 120)
    for image in again:
        image.ImagePositionPatient[2] += 6
    assert [each.shape[1] for each in read(images + again).stacks] == [4, 4]


def test_maps_of_one_name_either_side_of_an_injection_stay_apart(read):
    images, _ = images_of(Role.T1_MAP, "siemens")
    later = [only(new_series([each], 10 + n)) for n, each in enumerate(copies(images))]
    stacks = read(images + delay(later, 900)).stacks
    assert [each.series_numbers for each in stacks] == [[1, 2, 3, 4], [10, 11, 12, 13]]


def test_counters_in_the_names_of_slices_do_not_keep_them_apart(read):
    images, _ = images_of(Role.CINE, "siemens")
    for image in images:
        image.SeriesDescription = f"CINE_segmented_SAX_b{image.SeriesNumber}"
    assert only(read(images).stacks).shape == (6, 4, 6, 5)


def test_slices_in_other_frames_of_reference_stay_apart(read):
    images, _ = images_of(Role.CINE, "siemens")
    change(images[12:], FrameOfReferenceUID="1.2.3")
    assert [each.shape[1] for each in read(images).stacks] == [2, 2]


def test_a_missing_slice_is_not_filled(read):
    images, values = images_of(Role.CINE, "siemens")
    stack = only(read([each for each in images if each.SeriesNumber != 2]).stacks)
    np.testing.assert_array_equal(stack.read(), values[:, [0, 2, 3]])
    assert np.diff(stack.grid.offsets_mm) == pytest.approx([20, 10])
    assert only(stack.notes) == "The slices are 10.0 to 20.0 mm apart."
    with pytest.raises(Refused, match="apart"):
        stack.grid.to_image(stack.read(time=0))


def test_a_missing_phase_is_waited_for(read):
    images, _ = images_of(Role.CINE)
    assert only(read(images[:-1]).skipped).may_complete


def test_spacing_comes_from_positions(read):
    images, _ = images_of(Role.CT)
    stack = only(read(change(images, SliceThickness=5, SpacingBetweenSlices=7)).stacks)
    assert stack.grid.spacing_mm == pytest.approx((3, 2, 1.5))


def shifted(images, shifts_mm):
    for image, shift_mm in zip(images, shifts_mm, strict=True):
        image.ImagePositionPatient[1] += shift_mm
    return images


def test_a_tilted_gantry_keeps_each_slice_where_it_was(read):
    images = shifted(images_of(Role.CT, "siemens")[0], [0, 1, 2, 3])
    stack = only(read(images).stacks)
    corner = stack.grid.to_image(stack.read()).TransformIndexToPhysicalPoint((0, 0, 3))
    assert corner == pytest.approx(list(images[3].ImagePositionPatient))


def test_slices_shifted_sideways_are_not_passed_off_as_a_regular_image(read):
    stack = only(read(shifted(images_of(Role.CT)[0], [0, 0, 6, 0])).stacks)
    with pytest.raises(Refused, match="sideways"):
        stack.grid.to_image(stack.read())


def test_rounded_directions_do_not_split_a_series(read):
    images, _ = images_of(Role.LGE)
    images[1].ImageOrientationPatient = [f"{v:.4f}" for v in images[1].ImageOrientationPatient]
    assert only(read(images).stacks).shape == SHORT_AXIS.shape


@pytest.mark.parametrize("rewrite", [list, enhanced])
def test_a_localiser_within_a_series_is_left_out(read, rewrite):
    images, values = images_of(Role.CT)
    localiser = copies(
        images[:1],
        ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
        ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
    )
    study = read(rewrite(localiser + images))
    np.testing.assert_array_equal(only(study.stacks).read(), values)
    assert codes(study) == ["not_an_input"]


def test_another_matrix_within_a_series_is_another_stack(read):
    images, _ = images_of(Role.MR)
    stacks = read(images + copies(images[:1], Rows=5, Columns=6)).stacks
    assert sorted(each.shape for each in stacks) == [(1, 5, 6), AXIAL.shape]


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": SecondaryCaptureImageStorage},
        {"PhotometricInterpretation": "PALETTE COLOR"},
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {"SeriesDescription": "Topogram 0.6 T20f"},
        {"SeriesDescription": "MIP Range"},
    ],
)
def test_screenshots_and_scouts_are_no_input(read, attributes):
    study = read(change(images_of(Role.CT)[0], **attributes))
    assert (study.stacks, codes(study)) == ([], ["not_an_input"])


@pytest.mark.parametrize(
    "attributes",
    [
        {"ImagePositionPatient": None},
        {"PixelSpacing": [0, 1]},
        {"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]},
    ],
)
def test_images_without_a_place_are_skipped(read, attributes):
    assert codes(read(change(images_of(Role.CT)[0], **attributes))) == ["no_geometry"]


def test_two_contrast_phases_in_one_ct_series_are_not_mixed(read):
    images, values = images_of(Role.CT)
    first, second = read(images + delay(copies(images), 40)).stacks
    np.testing.assert_array_equal([first.read(), second.read()], [values, values + 1])
    assert first.id != second.id


@pytest.mark.parametrize("attributes", [{"PatientID": "other"}, {"IssuerOfPatientID": "other"}])
def test_two_patients_in_a_study_are_a_conflict(read, attributes):
    phantom = sdk.Phantom()
    change(phantom.ct(ramp(*AXIAL.shape), AXIAL).images[:1], **attributes)
    assert read(phantom).conflict.code == "mixed_patients"


def test_uneven_slices_with_no_room_for_another_are_not_called_missing(read):
    images, _ = images_of(Role.CT, "siemens")
    images[-1].ImagePositionPatient[2] += 1
    stack = only(read(images).stacks)
    with pytest.raises(Refused, match="evenly spaced") as refusal:
        stack.grid.to_image(stack.read())
    assert "missing" not in str(refusal.value)


def test_a_sequential_ct_that_repeats_one_slice_at_a_seam_is_one_stack(read):
    images, _ = images_of(Role.CT, "siemens")
    later = delay(copies(images[1:], AcquisitionNumber=2), 20)
    stack = only(read(images[:2] + later).stacks)
    assert (stack.shape, stack.pass_number, stack.doubts) == (AXIAL.shape, 0, ())


def test_an_mr_volume_from_two_acquisitions_is_doubtful(read):
    grid = sdk.Grid.regular((8, 6, 5), (3, 2, 2))
    images = sdk.Phantom().mr(ramp(*grid.shape), grid).images
    stack = only(read(images + delay(copies(images[2:5]), 60)).stacks)
    assert only(stack.doubts).code == "mixed_acquisitions"


def test_another_image_type_at_the_same_positions_is_another_stack(read):
    images, _ = images_of(Role.CT)
    iodine = copies(images[:2], ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "IODINE"])
    assert sorted(stack.shape[0] for stack in read(images + iodine).stacks) == [2, 4]


def cine_of(counts, step_ms=None):
    """A cine whose slices have these numbers of phases. A pixel holds its phase's number."""
    values = np.arange(max(counts))[:, None, None, None] + np.zeros(SHORT_AXIS.shape)
    images = sdk.Phantom(vendor="philips").mr(values, SHORT_AXIS, Role.CINE).images
    kept = []
    for index, count in enumerate(counts):
        own = change(images[index * max(counts) :][:count], CardiacNumberOfImages=count)
        for phase, image in enumerate(own):
            image.TriggerTime = round(phase * (step_ms or 1000 / count), 2)
        kept += own
    return kept


def test_slices_with_23_to_25_phases_are_matched_through_the_beat(read):
    counts = [25, 23, 24, 25]
    stack = only(read(cine_of(counts)).stacks)
    shares_of_beat = stack.read()[..., 0, 0] / counts
    assert stack.shape[0] == 23
    assert np.abs(shares_of_beat - np.arange(23)[:, None] / 23).max() <= 0.5 / 23
    assert "23 to 25 phases" in only(stack.notes)
    assert not stack.doubts


def test_prospectively_gated_slices_are_matched_by_their_trigger_times(read):
    stack = only(read(cine_of([25, 23, 24, 25], step_ms=40)).stacks)
    assert stack.read()[..., 0, 0].T.tolist() == 4 * [list(range(23))]


def test_a_slice_that_is_short_of_its_own_count_is_waited_for(read):
    skipped = only(read(cine_of([25, 23, 24, 25])[:-1]).skipped)
    assert skipped.may_complete
    assert "24 of the 25 phases" in skipped.reason.message


def test_a_cine_that_lacks_the_first_phase_of_every_slice_is_waited_for(read):
    images = [image for image in cine_of([8] * 4) if image.TriggerTime > 0]
    assert only(read(images).skipped).may_complete


def test_heartbeats_of_very_different_lengths_are_doubtful(read):
    assert only(only(read(cine_of([12, 8, 12, 12])).stacks).doubts).code == "uneven_phases"


@pytest.mark.parametrize("vendor", ["ge", "siemens"], ids=["implicit", "explicit"])
@pytest.mark.parametrize(("vr", "value"), [("SS", -2000), ("US", 63536)])
def test_padding_reads_as_air_or_as_the_value_that_is_asked_for(read, vendor, vr, value):
    values = ramp(*AXIAL.shape)
    values[:, 2, 2] = -2000 - 1024
    images = sdk.Phantom(vendor=vendor).ct(values, AXIAL).images
    for image in images:
        image.add_new("PixelPaddingValue", vr, value)
    stack = only(read(images).stacks)
    np.testing.assert_array_equal(stack.read(), values.clip(-1000))
    np.testing.assert_array_equal(np.isnan(stack.read(padding=np.nan)), values < -1000)


@pytest.mark.parametrize(("role", "is_inner_padding"), [(Role.MR, False), (Role.T1_MAP, True)])
def test_a_zero_inside_the_image_is_padding_only_where_no_tissue_has_it(
    read, role, is_inner_padding
):
    values = ramp(*AXIAL.shape)
    values[:, 0] = values[:, 3, 2] = 0
    images = sdk.Phantom(vendor="ge").mr(values, AXIAL, role).images
    for image in images:
        image.add_new("PixelPaddingValue", "SS", 0)
    padding = np.isnan(only(read(images).stacks).read(padding=np.nan))
    assert padding[:, 0].all()
    assert padding[:, 3, 2].tolist() == 4 * [is_inner_padding]


@pytest.mark.parametrize(
    ("hounsfield", "is_padding"), [(-3024, True), (-1500, True), (-1024, False)]
)
def test_a_constant_far_below_air_at_the_edge_is_padding(read, hounsfield, is_padding):
    values, expected = ramp(*AXIAL.shape), np.zeros(AXIAL.shape, bool)
    values[:, 0] = values[:, 3, 2] = hounsfield
    values[:, -1, 0] = -2500  # a streak from metal
    expected[:, 0] = is_padding
    stack = only(read(sdk.Phantom(vendor="siemens").ct(values, AXIAL).images).stacks)
    assert stack.has_padding == is_padding
    np.testing.assert_array_equal(stack.read(padding=np.nan), np.where(expected, np.nan, values))
