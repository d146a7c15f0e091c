"""A PET study with its lesion in each kind of object, and the way that a run takes through it."""

from contextlib import suppress

import highdicom
import numpy as np
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from pacsnode import MANUFACTURER, sdk
from pacsnode.imaging.input_files import File
from pacsnode.imaging.regions.seals import Seal, Voxels
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.imaging.writing import item
from pacsnode.matching.inputs import open_case
from pacsnode.matching.overview import overview
from pacsnode.offline import analysing
from pacsnode.plugins.discovery import Declaration
from pacsnode.plugins.profiles import Profile, ProfileSettings
from pacsnode.problems import Problem
from tests.support.studies import GRID, lesion

KINDS = "image", "RTSTRUCT", "BINARY", "FRACTIONAL", "LABELMAP", "corrected"
INPUTS = {
    "pet": sdk.StackInput(roles=["static_pet"], suv=True),
    "regions": sdk.RegionInput(on="pet"),
    "points": sdk.LandmarkInput(on="pet", optional=True),
}
PROFILE = Profile(
    "test", ProfileSettings(plugin="test"), Declaration("test", "1", "", INPUTS), INPUTS
)
VENDORS = VendorProfiles()


def study_with(kind, folder, seed=0):
    """The study's files, and that one of them which is of the kind. The lesion's SUV is 4."""
    phantom = sdk.Phantom("pet", seed, "siemens")
    series = phantom.pet(np.where(lesion(), 4.0, 1.0), GRID)
    if kind in ("image", "RTSTRUCT"):
        phantom.regions(series, {"lesion": lesion()}, {"centre": GRID.to_patient((3, 6, 5))})
    else:
        phantom.instances.append(_seg(series.images, kind))
    paths = phantom.save(folder)
    return paths, paths[3 if kind == "image" else -1]


def _seg(images, kind):
    """A corrected one is a result of the node in which a person has renamed the segment."""
    segment = highdicom.seg.SegmentDescription(
        1, "lesion", codes.SCT.Tissue, codes.SCT.Mass, "MANUAL"
    )
    uids = (generate_uid(entropy_srcs=[images[0].SOPInstanceUID, each]) for each in "ab")
    maker, kind = (MANUFACTURER, "BINARY") if kind == "corrected" else ("Maker", kind)
    mask = lesion().astype("u1")
    seg = highdicom.seg.Segmentation(
        images, mask, kind, [segment], next(uids), 9, next(uids), 1, maker, "M", "1", "1"
    )
    if maker == MANUFACTURER:
        seal = Seal.of(segment, Voxels.of(lesion(), GRID))
        seg.ContributingEquipmentSequence = [item(ContributionDescription=seal.text)]
        seg.SegmentSequence[0].SegmentLabel = "tumour"
    return seg


def cases(paths, profile=PROFILE, vendors=VENDORS, regions=()):
    """Through reading and matching, as a run goes."""
    folder = analysing.read_folder(File(each, each.name) for each in paths)
    extras = analysing.Extras(regions)
    for each in analysing.match_folder(folder, {"test": profile}, extras, vendors):
        overview(each.study, each.matches, each.supplied)
        for plan in each.matches["test"].plans:
            assert plan.job or plan.reason.message
            if plan.job:
                yield open_case(plan.job, analysing.ROOT, vendors)


def lesion_means(paths, **options):
    means = []
    for case in cases(paths, **options):
        assert all(np.isfinite(e.point_mm).all() for e in case.landmarks.get("points", ()))
        with suppress(Problem):
            inside = case.primary.read()[case.regions["regions"][-1].on(case.primary.grid)]
            means += [inside.mean()] if inside.size else []
    return means
