"""An automatic contour holds a result under any profile, whether or not the plugin says so."""

import pydicom
import pytest
from pydicom.uid import generate_uid

from pacsnode import sdk, testing
from pacsnode.plugins.profiles import ProfileSettings
from tests.cardiac.references import as_a_patients
from tests.support.studies import ct_study, lesion

INPUTS = {"ct": sdk.StackInput(roles=["ct"]), "regions": sdk.RegionInput(on="ct", optional=True)}
MEAN = sdk.Measurement("mean", 50, "1", "global")


def run(study, folder, **fields):
    """Run a plugin that gives one number, and whatever else `fields` hold."""
    analysis = sdk.Analysis(
        name="test",
        version="1",
        title="Test",
        inputs=INPUTS,
        measure=lambda *_: sdk.Findings([MEAN], **fields),
    )
    (result,) = testing.analyze(analysis, study, folder)
    return result


def test_a_profile_that_says_nothing_holds_automatic_contours():
    assert ProfileSettings(plugin="any").review == "when_automatic"


def test_a_segment_that_a_plugin_makes_holds_the_result(tmp_path):
    result = run(ct_study(), tmp_path, segments=[sdk.Segment("uptake", lesion())])
    assert result.hold.message == "It rests on an automatic contour of the uptake."


def test_a_contour_that_a_plugin_only_names_holds_the_result(tmp_path):
    assert run(ct_study(), tmp_path, automatic=["liver"]).hold.code == "automatic_contour"


def test_a_phantoms_own_contour_holds_nothing(tmp_path):
    assert run(ct_study(), tmp_path).hold is None


@pytest.mark.parametrize("algorithm", ["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL", ""])
def test_an_input_region_holds_the_result_if_its_file_calls_it_automatic(tmp_path, algorithm):
    study = ct_study()
    as_a_patients(study, algorithm)
    result = run(study, tmp_path)
    assert result.findings.automatic == (["lesion"] if algorithm == "AUTOMATIC" else [])
    assert (result.hold is not None) == (algorithm == "AUTOMATIC")


def test_another_programs_automatic_seg_holds_the_result_even_on_a_phantom(tmp_path):
    ct_study(with_region=False).save(study := tmp_path / "study")
    draft = run(study, tmp_path / "draft", segments=[sdk.Segment("organ", lesion())])
    seg = pydicom.dcmread(draft.folder / "seg-01.dcm")
    seg.remove_private_tags()
    del seg.ContributingEquipmentSequence
    seg.Manufacturer = seg.ManufacturerModelName = "Another maker"
    seg.SOPInstanceUID = seg.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    seg.save_as(study / "seg.dcm")
    assert run(study, tmp_path / "out").findings.automatic == ["organ"]
