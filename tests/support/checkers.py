"""Readers and validators that we did not write: dicom3tools, DCMTK and dcmqi."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK

from pacsnode.imaging.geometry import Grid
from tests.support.tools import VENV_BIN, dcmtk, run


def iod_errors(path, copied=()):
    """dciodvfy's errors, less those in the attributes named in `copied`."""
    output = run(VENV_BIN / "dciodvfy", "-new", path, check=False).stderr.splitlines()
    assert any(re.fullmatch(r"\w+", line) for line in output), f"no IOD was recognised: {output}"
    errors = (line for line in output if line.startswith(("Error", "Abort")) or " - Error" in line)
    return [line for line in errors if not any(f"/{keyword}(" in line for keyword in copied)]


def folder_errors(folder, copied=()):
    """`iod_errors` of every object in a folder, each after its file's name."""
    paths = sorted(folder.glob("*.dcm"))
    assert paths, f"{folder} holds no object"
    return [f"{path.name}: {error}" for path in paths for error in iod_errors(path, copied)]


def dsrdump(path):
    """An SR as DCMTK prints it, with long values and all codes."""
    done = dcmtk("dsrdump", "+Pl", "+Pc", "+Pu", path)
    assert not re.search(r"^[EF]: ", done.stderr, re.MULTILINE), done.stderr
    return done.stdout


def measurement_groups(path):
    """An SR's measurement groups as dcmqi reads them."""
    with TemporaryDirectory() as folder:
        out = Path(folder) / "sr.json"
        run(VENV_BIN / "tid1500reader", "--inputDICOM", path, "--outputMetadata", out)
        return json.loads(out.read_bytes())["Measurements"]


def segment_points(path):
    """By segment number, where in the patient dcmqi puts the centres of a SEG's voxels."""
    return {
        int(name): _voxels(image)[0] for name, image in _images("segimage2itkimage", path).items()
    }


def map_voxels(path):
    """The centres and values of a parametric map's voxels that dcmqi reads as not zero."""
    (image,) = _images("paramap2itkimage", path).values()
    return _voxels(image)


def _images(program, path):
    with TemporaryDirectory() as folder:
        run(VENV_BIN / program, "--inputDICOM", path, "--outputDirectory", folder)
        return {each.stem: SimpleITK.ReadImage(each) for each in Path(folder).glob("*.nrrd")}


def _voxels(image):
    array = SimpleITK.GetArrayFromImage(image)
    steps = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return image.GetOrigin() + np.argwhere(array)[:, ::-1] @ steps.T, array[array != 0]


def from_image(image):
    """A 3-D SimpleITK image as a grid and an array, with the slices put in ascending order."""
    array = SimpleITK.GetArrayFromImage(image)
    across, down, through = np.reshape(image.GetDirection(), (3, 3)).T
    spacing = image.GetSpacing()
    origins = image.GetOrigin() + np.outer(np.arange(len(array)) * spacing[2], through)
    if np.cross(across, down) @ through < 0:
        origins, array = origins[::-1], array[::-1]
    rows, columns = array.shape[1:3]
    return Grid(origins, across, down, spacing[1::-1], rows, columns, spacing[2]), array
