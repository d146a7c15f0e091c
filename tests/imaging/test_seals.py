"""A segment of the node's own SEG keeps its origin until its own voxels change."""

import hashlib
import tarfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.pixels import pack_bits
from pydicom.uid import ImplicitVRLittleEndian, RLELossless

from pacsnode import sdk, testing
from pacsnode.imaging.duplicates import is_corrected
from pacsnode.imaging.instances import read_instance
from pacsnode.imaging.regions import RegionFile
from pacsnode.imaging.study import read_region_file
from pacsnode.imaging.writing import decimals
from pacsnode_radiomics.analysis import RADIOMICS
from tests.encoding.releases import GRID, ct_stack, release, speckle
from tests.imaging.reading import SHORT_AXIS, codes, only, read_paths
from tests.support.checkers import iod_errors
from tests.support.studies import LESION_ML, ct_study

ORIGINS = {
    "cavity": sdk.Origin("automatic", supplied=False),
    "wall": sdk.Origin("automatic", program='Säg "100%"'),
    "scar": sdk.Origin("manual", "Ada", "Contourer"),
}
AS_WRITTEN = {
    "cavity": "made automatically in pacsnode",
    "wall": 'made automatically in Säg "100%"',
    "scar": "drawn by hand in pacsnode; the file names no author",
}


@pytest.fixture(params=[GRID, SHORT_AXIS], ids=["axial", "oblique"])
def written(request, tmp_path):
    grid, segments = request.param, []
    for seed, (label, origin) in enumerate(ORIGINS.items()):
        mask = speckle(grid.shape, seed)
        mask[1] = mask[:, 0] = mask[:, :, 0] = False
        segments.append(sdk.Segment(label, mask, origin=origin, pictured=False))
    findings = sdk.Findings([sdk.Measurement("mean", 1, "1", "wall")], segments)
    return release(tmp_path, ct_stack(tmp_path, grid), findings) / "seg-01.dcm"


def edited(path, *edits):
    seg = pydicom.dcmread(path)
    for edit in edits:
        edit(seg)
    seg.save_as(copy := path.with_name("edited.dcm"), enforce_file_format=True)
    return copy


def regions(path):
    return {region.label: region for region in read_region_file(RegionFile(path, path.name))}


def methods(path):
    return {label: region.origin.method for label, region in regions(path).items()}


def corrections(path):
    return [label for label, region in regions(path).items() if region.source.is_correction]


def store(seg, frames):
    seg.NumberOfFrames, seg.Rows, seg.Columns = frames.shape
    seg.PixelData = pack_bits(frames)


def frames_of(seg, number):
    return [
        index
        for index, groups in enumerate(seg.PerFrameFunctionalGroupsSequence)
        if groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number
    ]


def steps_mm(seg):
    """From one row to the next, and from one column to the next."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    between_rows, between_columns = shared.PixelMeasuresSequence[0].PixelSpacing
    return down * between_rows, across * between_columns


def shift(seg, by_mm, frames=None, digits=10):
    for index in frames or range(seg.NumberOfFrames):
        plane = seg.PerFrameFunctionalGroupsSequence[index].PlanePositionSequence[0]
        plane.ImagePositionPatient = decimals(
            np.add(plane.ImagePositionPatient, by_mm).round(digits)
        )


def orient(seg, down_mm, across_mm):
    shared, sizes = (
        seg.SharedFunctionalGroupsSequence[0],
        np.linalg.norm([down_mm, across_mm], axis=1),
    )
    cosines = [*across_mm / sizes[1], *down_mm / sizes[0]]
    shared.PlaneOrientationSequence[0].ImageOrientationPatient = decimals(cosines)
    shared.PixelMeasuresSequence[0].PixelSpacing = decimals(sizes)


def nothing(seg):
    seg.InstitutionName = "General Hospital"


def reverse_frames(seg):
    store(seg, seg.pixel_array[::-1])
    seg.PerFrameFunctionalGroupsSequence = seg.PerFrameFunctionalGroupsSequence[::-1]


def renumber(seg):
    seg.SegmentSequence = seg.SegmentSequence[::-1]
    for segment in seg.SegmentSequence:
        segment.SegmentNumber = 4 - segment.SegmentNumber
    for groups in seg.PerFrameFunctionalGroupsSequence:
        reference = groups.SegmentIdentificationSequence[0]
        reference.ReferencedSegmentNumber = 4 - reference.ReferencedSegmentNumber


def crop(seg):
    store(seg, seg.pixel_array[:, 1:, 1:])
    shift(seg, np.sum(steps_mm(seg), axis=0))


def flip(seg):
    down_mm, across_mm = steps_mm(seg)
    store(seg, seg.pixel_array[:, ::-1])
    shift(seg, down_mm * (seg.Rows - 1))
    orient(seg, -down_mm, across_mm)


def transpose(seg):
    store(seg, seg.pixel_array.swapaxes(1, 2))
    orient(seg, *steps_mm(seg)[::-1])


def round_positions(seg):
    shift(seg, 0, digits=2)


def implicit(seg):
    seg.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian


def compress_as_fractional(seg):
    frames = seg.pixel_array * 255
    seg.SegmentationType, seg.SegmentationFractionalType = "FRACTIONAL", "PROBABILITY"
    seg.MaximumFractionalValue, seg.BitsAllocated, seg.BitsStored, seg.HighBit = 255, 8, 8, 7
    seg.compress(RLELossless, frames, "pydicom", generate_instance_uid=False)


def claim(seg):
    seg.ContentCreatorName = "Editor^Eve"
    for segment in seg.SegmentSequence:
        segment.SegmentAlgorithmType = "MANUAL"


def rename(seg):
    seg.SegmentSequence[1].SegmentLabel = "myocardium"


def toggle_a_voxel(seg, number=2):
    frames = seg.pixel_array.copy()
    frames[frames_of(seg, number)[1], 3, 3] ^= 1
    store(seg, frames)


def move_the_wall(seg):
    shift(seg, steps_mm(seg)[1], frames_of(seg, 2))


def seal_as_0_2_0(seg):
    labels = "".join(f"{s.SegmentNumber} {s.SegmentLabel}\n" for s in seg.SegmentSequence)
    digest = hashlib.sha256(labels.encode() + seg.PixelData.rstrip(b"\0")).hexdigest()
    del seg.ContributingEquipmentSequence[1:]
    note = f"Segments as written: sha256 {digest}"
    seg.ContributingEquipmentSequence[0].ContributionDescription = note


RESAVINGS = [nothing, reverse_frames, renumber, crop, flip, transpose, round_positions, claim]


def test_a_sealed_seg_is_valid(written):
    assert iod_errors(written) == []


def test_saving_a_seg_again_changes_no_origin_and_corrects_nothing(written):
    alone = [[edit] for edit in (*RESAVINGS, implicit, compress_as_fractional)]
    for edits in [*alone, [*RESAVINGS, compress_as_fractional]]:
        copy = edited(written, *edits)
        sentences = {label: region.origin.sentence for label, region in regions(copy).items()}
        assert sentences == AS_WRITTEN, edits
        assert corrections(copy) == [], edits
        assert codes(read_paths(copy)) == ["own_result"], edits
        assert not is_corrected(read_instance(copy), written), edits


def test_a_renamed_segment_is_an_input_and_stays_automatic(written):
    copy = edited(written, rename, claim)
    assert methods(copy) == {"cavity": "automatic", "myocardium": "automatic", "scar": "manual"}
    assert corrections(copy) == []
    assert len(read_paths(copy).regions) == 3
    assert is_corrected(read_instance(copy), written)


@pytest.mark.parametrize("edit", [toggle_a_voxel, move_the_wall])
def test_only_the_edited_segment_becomes_a_persons(written, edit):
    copy = edited(written, edit, renumber, compress_as_fractional)
    assert methods(copy) == {"cavity": "automatic", "wall": "semiautomatic", "scar": "manual"}
    assert corrections(copy) == ["wall"]
    assert is_corrected(read_instance(copy), written)


def test_a_segment_that_another_program_redrew_is_automatic(written):
    def redraw(seg):
        toggle_a_voxel(seg)
        seg.SegmentSequence[1].SegmentAlgorithmName = "Another network"

    assert methods(edited(written, redraw))["wall"] == "automatic"


def test_a_damaged_seal_frees_no_segment(written):
    def damage(seg):
        device = seg.ContributingEquipmentSequence[0]
        device.ContributionDescription = device.ContributionDescription[:64]

    assert methods(edited(written, damage))["cavity"] == "automatic"


def test_with_a_seal_of_the_whole_file_automatic_segments_stay_so(written):
    old = edited(written, seal_as_0_2_0)
    assert methods(old) == {"cavity": "automatic", "wall": "automatic", "scar": "manual"}
    assert corrections(old) == []

    changed = edited(old, toggle_a_voxel)
    assert methods(changed) == {"cavity": "automatic", "wall": "automatic", "scar": "semiautomatic"}
    assert corrections(changed) == list(ORIGINS)


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_the_segs_of_earlier_versions_are_recognised(tmp_path, version):
    with tarfile.open(Path(__file__).parents[1] / "formats" / version / "data.tar.xz") as archive:
        names = [name for name in archive.getnames() if name.endswith("seg-01.dcm")]
        (path := tmp_path / "seg.dcm").write_bytes(archive.extractfile(names[0]).read())
    segments = pydicom.dcmread(path).SegmentSequence
    assert methods(path) == {s.SegmentLabel: s.SegmentAlgorithmType.lower() for s in segments}
    assert corrections(path) == []
    assert codes(read_paths(path)) == ["own_result"]
    assert not is_corrected(read_instance(edited(path, reverse_frames)), path)


def test_an_untouched_seg_does_not_displace_a_persons_contour(tmp_path):
    ct_study(0).save(study := tmp_path / "study")
    first = only(testing.analyze(RADIOMICS, study, tmp_path / "first"))
    ours = first.folder / "seg-01.dcm"

    def halve(seg):
        store(seg, seg.pixel_array * np.array([0, 0, 1, 1], "u1")[:, None, None])

    def volumes(name, *files):
        result = only(testing.analyze(RADIOMICS, study, tmp_path / name, regions=files))
        return [m.value for m in result.findings.measurements if m.name == "volume"]

    def backdate(seg):
        seg.ContentDate = "20000101"

    assert volumes("untouched", ours) == pytest.approx([LESION_ML])
    assert volumes("both", edited(ours, halve, backdate), ours) == pytest.approx([LESION_ML / 2])
