import numpy as np
import pytest

from pacsnode import sdk
from pacsnode.imaging.pet import in_suv
from pacsnode.imaging.stack import Role
from pacsnode.imaging.writing import item
from pacsnode.problems import Refused
from pacsnode.sdk.phantom import VENDORS
from tests.imaging.reading import (
    AXIAL,
    DURATIONS_S,
    change,
    codes,
    copies,
    delay,
    images_of,
    new_series,
    only,
    ramp,
)

STARTS_S = [0, 10, 20, 40]


def frames(images):
    return [images[start : start + 4] for start in range(0, len(images), 4)]


def series_per_frame(images, **attributes):
    for number, frame in enumerate(frames(images)):
        new_series(frame, 20 - number, SeriesTime=frame[0].AcquisitionTime, **attributes)
    return images


def check(stack, values):
    assert stack.role is Role.DYNAMIC_PET
    assert stack.timeline.starts_s == pytest.approx(STARTS_S)
    assert stack.timeline.durations_s == pytest.approx(DURATIONS_S)
    np.testing.assert_allclose(stack.read(), values, rtol=1e-4)


def test_frames_numbered_backwards_are_ordered_by_time(read):
    images, values = images_of(Role.DYNAMIC_PET)
    for number, image in enumerate(reversed(images), start=1):
        image.InstanceNumber = image.ImageIndex = number
    check(only(read(images).stacks), values)


@pytest.mark.parametrize("vendor", VENDORS)
def test_reference_times_order_frames_that_share_an_acquisition_time(read, vendor):
    images, values = images_of(Role.DYNAMIC_PET, vendor)
    check(only(read(change(images, AcquisitionTime="100000")).stacks), values)


@pytest.mark.parametrize("date", [{}, {"AcquisitionDate": None}])
def test_frames_keep_their_order_across_midnight(read, date):
    images, values = images_of(Role.DYNAMIC_PET, "siemens")
    check(only(read(change(delay(images, 14 * 3600 - 15), **date)).stacks), values)


@pytest.mark.parametrize("vendor", VENDORS)
def test_frames_exported_as_series_are_not_decay_corrected_twice(read, vendor):
    images, values = images_of(Role.DYNAMIC_PET, vendor)
    check(only(read(series_per_frame(images)).stacks), values)


def test_static_series_corrected_to_their_own_starts_get_one_reference(read):
    images, values = images_of(Role.DYNAMIC_PET, "siemens")
    series_per_frame(images, SeriesType=["STATIC", "IMAGE"], NumberOfTimeSlices=None)
    for image in images:
        image.FrameReferenceTime = image.ActualFrameDuration / 2
    gains = 2 ** (np.reshape(STARTS_S, (4, 1, 1, 1)) / 75.45)
    check(only(read(images).stacks), values * gains)


def with_decay_factors(images, since_s):
    """`since_s` gives the time from each frame's reference to its start."""
    for frame, start_s, duration_s in zip(frames(images), since_s, DURATIONS_S, strict=True):
        left = 0.5 ** (np.linspace(start_s, start_s + duration_s, 1001) / 75.45)
        change(frame, DecayFactor=f"{1 / left.mean():.6f}")
    return images


def counted_from_each_series(images, vendor):
    for image in series_per_frame(images):
        image.FrameReferenceTime = 0 if vendor == "ge" else image.ActualFrameDuration / 2
        image.pop(0x0009100D, None)
    return images


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_decay_factor_says_whether_rewritten_frames_share_a_reference(read, vendor):
    images, values = images_of(Role.DYNAMIC_PET, vendor)
    counted_from_each_series(images, vendor)
    assert only(read(images).stacks).unit_problem.code == "conflicting_scan_times"
    check(only(read(with_decay_factors(images, STARTS_S)).stacks), values)
    gains = 2 ** (np.reshape(STARTS_S, (4, 1, 1, 1)) / 75.45)
    check(only(read(with_decay_factors(images, [0] * 4)).stacks), values * gains)


def test_philips_frames_exported_with_their_suv_factor_are_not_corrected_twice(read):
    images, values = images_of(Role.DYNAMIC_PET, "philips")
    for image in change(series_per_frame(images), Units="BQML"):
        image.add_new(0x70531000, "DS", "0.0005")
    check(only(read(images).stacks), values / 2.5)


@pytest.mark.parametrize("vendor", VENDORS)
def test_one_series_must_be_corrected_as_its_decay_factors_say(read, vendor):
    images, values = images_of(Role.DYNAMIC_PET, vendor)
    check(only(read(with_decay_factors(images, STARTS_S)).stacks), values)
    twice = only(read(change(images, DecayCorrection="NONE")).stacks)
    assert (twice.unit, twice.unit_problem.code) == (None, "conflicting_decay_correction")
    change(with_decay_factors(images, [0] * 4), DecayCorrection="START")
    apart = only(read(images).stacks)
    assert (apart.unit, apart.unit_problem.code) == (None, "conflicting_scan_times")


def test_an_uncertain_reference_that_all_frames_share_stops_only_the_suv(read):
    images, values = images_of(Role.DYNAMIC_PET, "siemens")
    stack = only(read(delay(images, -30, ["Series"])).stacks)
    check(stack, values)
    assert stack.unit == "Bq/ml"
    with pytest.raises(Refused, match="09:59:30 from SeriesTime"):
        in_suv(stack)


def test_a_person_can_keep_consecutive_series_static(read):
    images, _ = images_of(Role.DYNAMIC_PET, "siemens")
    series_per_frame(images, SeriesType=["STATIC", "IMAGE"], NumberOfTimeSlices=None)
    roles = dict.fromkeys(only(read(images).stacks).parts, Role.STATIC_PET)
    assert [each.role for each in read(images, roles=roles).stacks] == 4 * [Role.STATIC_PET]


def test_a_delayed_scan_and_another_reconstruction_stay_apart(read):
    images, _ = images_of(Role.STATIC_PET, "siemens")
    later = delay(new_series(copies(images), 2), 3600)
    other = new_series(copies(images), 3)
    uncorrected = new_series(copies(images), 4, CorrectedImage=["DECY"])
    stacks = read(images + later + other + uncorrected).stacks
    assert {each.role for each in stacks} == {Role.STATIC_PET}
    found = {only(each.series_numbers): each.traits.attenuation_corrected for each in stacks}
    assert found == {1: True, 2: True, 3: True, 4: False}


def test_frames_that_overlap_are_refused(read):
    images, _ = images_of(Role.DYNAMIC_PET)
    assert codes(read(change(images, ActualFrameDuration=30_000))) == ["bad_timing"]


def test_beds_with_times_of_their_own_get_no_common_time_axis(read):
    images, _ = images_of(Role.DYNAMIC_PET)
    delay([image for frame in frames(images) for image in frame[2:]], 5, ["Acquisition"])
    assert codes(read(images)) == ["bad_timing"]


@pytest.mark.parametrize("lost", [slice(5, 6), slice(12, 16), slice(0, 16, 4)])
def test_a_missing_image_frame_or_slice_is_waited_for(read, lost):
    images, _ = images_of(Role.DYNAMIC_PET)
    del images[lost]
    skipped = only(read(images).skipped)
    assert (skipped.reason.code, skipped.may_complete) == ("incomplete_series", True)


def test_a_person_can_take_one_frame_of_a_dynamic_scan_as_static(read):
    images = images_of(Role.DYNAMIC_PET)[0][-4:]
    roles = dict.fromkeys(only(read(images).skipped).parts, Role.STATIC_PET)
    assert only(read(images, roles=roles).stacks).shape == AXIAL.shape


def test_time_slices_on_a_whole_body_scan_do_not_block(read):
    images, _ = images_of(Role.STATIC_PET)
    change(images, SeriesType=["WHOLE BODY", "IMAGE"], NumberOfTimeSlices=7)
    assert only(read(images).stacks).role is Role.STATIC_PET


@pytest.mark.parametrize("kind", [["GATED", "IMAGE"], ["STATIC", "REPROJECTION"]])
def test_gated_pet_and_projections_have_no_role(read, kind):
    images, _ = images_of(Role.STATIC_PET)
    assert only(read(change(images, SeriesType=kind)).stacks).role is None


def test_rest_and_stress_come_from_the_patient_state_before_the_name(read):
    phantom = sdk.Phantom()
    for name in ("Rb REST", "Rb_Stress", "rest/stress", "Rb REST"):
        last = phantom.dynamic_pet(ramp(4, *AXIAL.shape), AXIAL, DURATIONS_S, "Rb-82", name)
    state = item(CodeValue="109091", CodeMeaning="Cardiac Stress State")
    change(last.images, AcquisitionContextSequence=[item(ConceptCodeSequence=[state])])
    stacks = read(phantom).stacks
    assert [each.traits.condition for each in stacks] == ["rest", "stress", None, "stress"]
    assert {each.traits.tracer for each in stacks} == {"Rb-82"}


def test_only_the_files_of_the_part_asked_for_are_opened(read):
    images, values = images_of(Role.DYNAMIC_PET)
    stack = only(read(images).stacks)
    for path in set(stack.files) - {frame.instance.path for frame in stack.frames[2][1:3]}:
        path.unlink()
    box = np.s_[1:3, 2:5, 0:2]
    np.testing.assert_allclose(stack.read(box, time=2), values[2][box], rtol=1e-4)
