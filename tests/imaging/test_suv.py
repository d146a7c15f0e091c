"""SUVbw for a patient of 70 kg and 175 cm, given 350 MBq of F-18 at 09:00 and scanned at 10:00."""

import numpy as np
import pytest
from pydicom.uid import ImplicitVRLittleEndian

from pacsnode import sdk
from pacsnode.imaging.pet import in_suv
from pacsnode.imaging.writing import item
from pacsnode.problems import Needs, Problem
from tests.imaging.reading import AXIAL, change, only

HALF_LIFE_S = 6586.2
STORED = 1000


def per_bq_ml(uptake_s):
    return 70_000 / (350e6 * 0.5 ** (uptake_s / HALF_LIFE_S))


def mean_decay(duration_s):
    """By numerical integration over a frame."""
    return np.mean(0.5 ** (np.linspace(0, duration_s, 10_001) / HALF_LIFE_S))


def pet(**attributes):
    """Four slices of 180 s that store 1000 with a slope of 1."""
    images = sdk.Phantom(vendor="siemens").pet(np.ones(AXIAL.shape), AXIAL).images
    pixels = np.full(AXIAL.shape[1:], STORED, "<i2").tobytes()
    given = {"RadiopharmaceuticalStartDateTime": None}
    given |= {key: attributes.pop(key) for key in list(attributes) if key.startswith("Radio")}
    change([image.RadiopharmaceuticalInformationSequence[0] for image in images], **given)
    return change(images, **{"PixelData": pixels, "RescaleSlope": 1} | attributes)


def private(images, group, creator, offset, vr, value):
    for image in images:
        image.private_block(group, creator, create=True).add_new(offset, vr, value)
    return images


def philips(images, offset, value, vr="DS"):
    return private(images, 0x7053, "Philips PET Private Group", offset, vr, value)


@pytest.fixture
def factor(read):
    """SUVbw per stored unit, as the pixels show it."""

    def of(images, weight_kg=None):
        stack = in_suv(only(read(images).stacks), weight_kg)
        assert stack.unit == "g/ml{SUVbw}"
        return only(np.unique(stack.read())) / STORED

    return of


@pytest.mark.parametrize(
    ("kind", "sex", "mass_kg"),
    [  # worked by hand from PS3.3 C.8.9.1.1.3
        (None, "M", 70),
        ("BW", "F", 70),
        ("LBM", "M", 57.8),
        ("LBM", "F", 51.22),
        ("LBM", "O", 54.51),
        ("LBMJAMES128", "M", 56.52),
        ("LBMJAMES128", "F", 51.22),
        ("LBMJANMA", "M", 55.857),
        ("LBMJANMA", "F", 45.197),
        ("IBW", "M", 72.38),
        ("IBW", "F", 66.43),
        ("IBW", "O", 69.405),
    ],
)
def test_other_body_masses_become_body_weight(factor, kind, sex, mass_kg):
    assert factor(pet(Units="GML", SUVType=kind, PatientSex=sex)) == pytest.approx(
        70 / mass_kg, rel=1e-4
    )


def test_body_surface_becomes_body_weight(factor):
    assert factor(pet(Units="CM2ML", SUVType="BSA")) == pytest.approx(70_000 / 18_481, rel=1e-4)


MIDNIGHT = {"SeriesTime": "003000", "AcquisitionTime": "003000"}


@pytest.mark.parametrize(
    ("attributes", "uptake_s"),
    [
        ({}, 3600),
        ({"DecayCorrection": "ADMIN"}, 0),
        ({"RadionuclideTotalDose": 350}, 3600),
        ({"PatientWeight": 70_000}, 3600),
        (MIDNIGHT | {"RadiopharmaceuticalStartTime": "233000"}, 3600),
        ({"RadiopharmaceuticalStartDateTime": "20240301090100"}, 3540),
        ({"RadiopharmaceuticalStartDateTime": "20240301000000"}, 3600),
        ({"RadiopharmaceuticalStartDateTime": "20240301140000+0000"}, 3600),  # after the scan
        ({"RadiopharmaceuticalStartDateTime": "19990101090000"}, 3600),
        (
            {"RadiopharmaceuticalStartDateTime": "20240301081000+0000"}
            | {"TimezoneOffsetFromUTC": "+0100", "RadiopharmaceuticalStartTime": "091000"},
            3000,
        ),
        ({"AcquisitionTime": "101500", "FrameReferenceTime": 989858}, 3600),
        # The series time was rewritten after the scan.
        ({"SeriesTime": "120000", "AcquisitionTime": "100600", "FrameReferenceTime": 449858}, 3600),
        (
            {"SeriesTime": "120000", "AcquisitionTime": "100600", "FrameReferenceTime": 360000}
            | {"Manufacturer": "GE MEDICAL SYSTEMS"},
            3600,
        ),
    ],
)
def test_activity_is_divided_by_the_dose_left_at_the_reference(factor, attributes, uptake_s):
    assert factor(pet(**attributes)) == pytest.approx(per_bq_ml(uptake_s), rel=1e-5)


def test_uncorrected_beds_are_each_corrected_for_their_own_time(read):
    images = pet(DecayCorrection="NONE")
    change(images[2:], AcquisitionTime="102000")
    values = in_suv(only(read(images).stacks)).read()[:, 0, 0] / STORED
    expected = [per_bq_ml(start_s) / mean_decay(180) for start_s in (3600, 3600, 4800, 4800)]
    assert values == pytest.approx(expected, rel=1e-5)


def test_the_ge_scan_time_outlasts_a_rewritten_series_time_and_is_recorded(read):
    images = pet(SeriesTime="120000", AcquisitionTime="100600", Manufacturer="GE MEDICAL SYSTEMS")
    private(images, 0x0009, "GEMS_PETD_01", 0x0D, "DT", "20240301100000.00")
    conversion = in_suv(only(read(images).stacks)).conversion
    assert conversion.factor == pytest.approx(per_bq_ml(3600))
    assert "(0009,100D)" in conversion.basis["Decay reference"]
    assert conversion.basis["Injection"] == "09:00:00 from RadiopharmaceuticalStartTime"
    assert conversion.basis["Weight"] == "70 kg from PatientWeight"


def test_a_long_lived_nuclide_decays_over_days(factor):
    images = pet(RadionuclideHalfLife=2 * 86400, RadiopharmaceuticalStartDateTime="20240226100000")
    assert factor(images) == pytest.approx(70_000 / (350e6 / 4))


@pytest.mark.parametrize("form", ["DS", "UN", "implicit", "no creator"])
@pytest.mark.parametrize(("offset", "expected"), [(0, 0.25), (9, 0.25 * per_bq_ml(3600))])
def test_philips_counts_take_a_private_factor(factor, form, offset, expected):
    images = pet(Units="CNTS", Manufacturer="Philips Medical Systems")
    philips(images, offset, *((b"0.25", "UN") if form == "UN" else ("0.25",)))
    for image in images:
        if form == "implicit":
            image.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
        if form == "no creator":
            del image[0x70530010]
    assert factor(images) == pytest.approx(expected)


def test_a_philips_factor_for_lean_mass_is_not_taken_for_body_weight(factor):
    images = philips(philips(pet(Units="CNTS", SUVType="LBM"), 0, "0.5"), 9, "2")
    assert factor(images) == pytest.approx(2 * per_bq_ml(3600))


def test_a_real_world_mapping_is_not_applied_on_top_of_the_rescale(factor):
    mapping = item(
        RealWorldValueSlope=7.0,
        RealWorldValueIntercept=0.0,
        MeasurementUnitsCodeSequence=[item(CodeValue="g/ml{SUVbw}", CodeMeaning="SUV")],
    )
    images = pet(RescaleSlope=2, RealWorldValueMappingSequence=[mapping])
    assert factor(images) == pytest.approx(2 * per_bq_ml(3600))
    assert factor(change(images, Units=None)) == pytest.approx(7)


@pytest.mark.parametrize("weight", [None, "", 0, 700])
def test_a_clinical_weight_stands_in_only_for_a_missing_one(factor, weight):
    with pytest.raises(Needs, match="Add weight_kg"):
        factor(pet(PatientWeight=weight))
    assert factor(pet(PatientWeight=weight), 35) == pytest.approx(per_bq_ml(3600) / 2)
    assert factor(pet(), 35) == pytest.approx(per_bq_ml(3600))


@pytest.mark.parametrize(
    ("attributes", "code"),
    [
        ({"Units": None}, "no_suv_unit"),
        ({"Units": "PROPCNTS"}, "no_suv_unit"),
        ({"Units": "CNTS"}, "no_suv_unit"),
        ({"Units": "GML", "SUVType": "BSA"}, "no_suv_unit"),
        ({"Units": "GML", "SUVType": "LBM", "PatientSex": ""}, "no_sex"),
        ({"Units": "GML", "SUVType": "IBW", "PatientSize": None}, "no_height"),
        ({"CorrectedImage": ["DECY", "SCAT"]}, "not_attenuation_corrected"),
        ({"CorrectedImage": None}, "not_attenuation_corrected"),
        ({"DecayCorrection": None}, "no_decay_correction"),
        ({"RadionuclideTotalDose": None}, "no_dose"),
        ({"RadionuclideTotalDose": 10}, "implausible_dose"),  # mCi
        ({"RadionuclideTotalDose": 350_000}, "implausible_dose"),  # kBq
        ({"RadionuclideHalfLife": None}, "no_half_life"),
        ({"RadiopharmaceuticalStartTime": None}, "no_injection_time"),
        ({"RadionuclideHalfLife": 282_240}, "no_injection_time"),  # Zr-89 needs a date
        ({"RadiopharmaceuticalStartTime": "110000"}, "implausible_injection_time"),
        ({"SeriesTime": "120000", "FrameReferenceTime": None}, "no_scan_time"),
        ({"AcquisitionTime": "101500"}, "conflicting_scan_times"),
        ({"DecayFactor": 1.46}, "conflicting_scan_times"),
        ({"DecayCorrection": "NONE", "DecayFactor": 1.46}, "conflicting_decay_correction"),
        ({"RadiopharmaceuticalStartDateTime": "20240301091000"}, "conflicting_injection_times"),
        ({"RadiopharmaceuticalStartDateTime": "19990101091000"}, "conflicting_injection_times"),
        (
            {"RadiopharmaceuticalStartDateTime": "20240301080000+0000"},
            "conflicting_injection_times",
        ),
    ],
)
def test_nothing_is_defaulted(factor, attributes, code):
    with pytest.raises(Problem) as refusal:
        factor(pet(**attributes))
    assert refusal.value.reason.code == code
    assert refusal.value.reason.message.startswith("No SUV for series 1")


@pytest.mark.parametrize(
    "attributes", [{"PatientWeight": 80}, {"Units": "GML"}, {"DecayCorrection": "ADMIN"}]
)
def test_slices_that_disagree_are_refused(factor, attributes):
    images = pet()
    change(images[2:], **attributes)
    with pytest.raises(Problem, match=f"differ in {only(attributes)}"):
        factor(images)


@pytest.mark.parametrize("slope", [-1, "9e99"])
def test_one_slice_with_an_impossible_slope_gives_no_stack(read, slope):
    images = pet()
    images[1].RescaleSlope = slope
    study = read(images)
    assert not study.stacks
    assert only(study.skipped).reason.code == "no_scale"
