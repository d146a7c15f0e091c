"""Reading the voxels of a NIfTI or NRRD file, and where they lie in the patient."""

import gzip
import math
import re
import zlib
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import SimpleITK
from numpy.typing import NDArray

from pacsnode.imaging import limits
from pacsnode.imaging.geometry import Floats, Grid
from pacsnode.imaging.regions.region import FARTHEST_MM, RegionFile
from pacsnode.problems import Refused

SUFFIXES = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd")
SAVE_AGAIN = "Save it again as a 3-D label image in one file."

_MM_PER_UNIT = {1: 1000, 3: 0.001}
"""By NIfTI's code for a unit of length. Millimetres are meant if it names none."""
_RAS_TO_LPS = np.array([[-1], [-1], [1]])
_RIGHT_ANGLE = 1e-3
"""The largest cosine of two perpendicular axes."""
_QUATERNION_ERROR = 2e-3
"""The error of a direction, in radians, that a float32 quaternion has near a half turn."""


@dataclass(frozen=True, eq=False)
class LabelImage:
    grid: Grid
    layers: NDArray[Any]
    """The stored values, by slice, row, column and layer."""
    slope: float = 1.0
    intercept: float = 0.0
    fields: dict[str, str] = field(default_factory=dict)
    """The key and value pairs of an NRRD header."""


def mask_suffix(name: str) -> str | None:
    return next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), None)


def read_label_image(file: RegionFile) -> LabelImage:
    suffix = str(mask_suffix(file.name))
    with TemporaryDirectory() as folder:
        # The readers go by the suffix, which a stored file does not have.
        link = RegionFile(Path(folder, f"mask{suffix}"), file.name)
        link.path.symlink_to(file.path.resolve())
        try:
            return _read_nifti(link) if ".nii" in suffix else _read_nrrd(link)
        except (RuntimeError, OSError, EOFError, ValueError, zlib.error) as error:
            raise _bad(file, "is damaged or cut short") from error


def _bad(file: RegionFile, fault: str, action: str = SAVE_AGAIN) -> Refused:
    return Refused("bad_region", f"{file.name} {fault}.", action)


def _check_size(file: RegionFile, size: tuple[int, ...], layers: int = 1) -> None:
    if math.prod(size) * layers > limits.MASK_VOXELS:
        raise Refused("too_large", f"{file.name} has over {limits.MASK_VOXELS:,} voxels.")
    if len(size) < 3 or math.prod(size[3:]) > 1 or min(size) < 1:
        raise _bad(file, f"has {len(size)} dimensions")


def _read_nifti(file: RegionFile) -> LabelImage:
    import nibabel  # it takes 50 ms, and most studies have no NIfTI file

    try:
        image: Any = nibabel.load(file.path, mmap=False)
    except Exception as error:  # damaged bytes make nibabel raise nearly anything
        raise ValueError from error
    stored = image.dataobj
    _check_size(file, stored.shape)
    if stored.dtype.kind not in "uif":
        raise _bad(file, "holds colours or complex numbers")
    # This finds a short file before its memory is taken, and makes gzip test its checksum.
    opener = gzip.open if file.path.suffix == ".gz" else open
    with opener(file.path, "rb") as stream:
        stream.seek(stored.offset + math.prod(stored.shape) * stored.dtype.itemsize - 1)
        if not stream.read(2):
            raise EOFError
    affine = _nifti_affine(file, image.header, stored.shape[:3])
    voxels = stored.get_unscaled().reshape((*stored.shape[:3], 1), order="F")
    if voxels.dtype.kind == "f":
        voxels = np.where(np.isnan(voxels), 0, voxels)  # SPM writes the background as NaN
    return LabelImage(*_lay_out(file, affine, voxels), float(stored.slope), float(stored.inter))


def _nifti_affine(file: RegionFile, header: Any, shape: tuple[int, ...]) -> Floats:
    """Return the 3 × 4 matrix from a voxel's index to its LPS position in millimetres."""
    scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1) * _RAS_TO_LPS
    forms = (header.get_sform(coded=True)[0], header.get_qform(coded=True)[0])
    # Going through text gives back the decimals that float32 stands for, so that ties stay ties.
    given: list[Floats] = [
        scale * form[:3].astype("f4").astype(str).astype(float)
        for form in forms
        if form is not None
    ]
    if not given:
        raise _bad(file, "has no position in the patient")
    for affine in given:
        _check_affine(file, affine, shape)
    if len(given) == 2:
        _check_forms_agree(file, given[0], given[1], shape)
    return given[0]


def _check_forms_agree(
    file: RegionFile, sform: Floats, qform: Floats, shape: tuple[int, ...]
) -> None:
    """Refuse a file whose two positions differ by more than a shear, which a qform cannot hold."""
    steps_mm = np.linalg.norm(sform[:, :3], axis=0)
    directions = sform[:, :3] / steps_mm
    shear = np.arcsin(np.abs(directions.T @ directions - np.eye(3)).max().clip(0, 1))
    # The last three columns are the differences at the far end of each axis.
    difference = (sform - qform)[:, [3, 0, 1, 2]] * [1, *np.subtract(shape, 1)]
    lengths_mm = steps_mm * np.subtract(shape, 1)
    allowed_mm = steps_mm.min() / 4 + np.array([0, *lengths_mm]) * (1.1 * shear + _QUATERNION_ERROR)
    distances_mm = np.linalg.norm(difference, axis=0)
    if (distances_mm > allowed_mm).any():
        raise _bad(
            file,
            f"has two positions, its qform and its sform, that are {distances_mm.max():.1f} mm "
            "apart",
            "Save it again with the header of the image that it was drawn on, or set the code of "
            "the wrong form to 0.",
        )


def _read_nrrd(file: RegionFile) -> LabelImage:
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(file.path))
    reader.SetImageIO("NrrdImageIO")
    reader.ReadImageInformation()
    size = reader.GetSize()
    _check_size(file, size, reader.GetNumberOfComponents())
    with file.path.open("rb") as stream:
        header = re.split(rb"\r?\n\r?\n", stream.read(2**20))[0].lower()
    if re.search(rb"(?m)^data ?file:", header):
        raise _bad(file, "keeps its voxels in another file")
    # ITK takes any other space for LPS. It names none in its own files of four dimensions.
    is_anatomical = re.search(rb"(?m)^space: *(left|right|lps|ras|las)", header) or len(size) > 3
    if not (is_anatomical and re.search(rb"(?m)^space origin:", header)):
        raise _bad(file, "has no position in the patient")
    image = reader.Execute()
    steps = np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing()
    affine = np.column_stack([steps[:3, :3], image.GetOrigin()[:3]])
    _check_affine(file, affine, size[:3])
    voxels = SimpleITK.GetArrayFromImage(image).reshape(*size[2::-1], -1).transpose(2, 1, 0, 3)
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    return LabelImage(*_lay_out(file, affine, voxels), fields=fields)


def _check_affine(file: RegionFile, affine: Floats, shape: tuple[int, ...]) -> None:
    is_finite = (np.abs(affine * [*shape, 1]) < FARTHEST_MM).all()
    if not (is_finite and abs(np.linalg.det(affine[:, :3])) > 1e-9):
        raise _bad(file, "has no position in the patient")


def _lay_out(file: RegionFile, affine: Floats, voxels: NDArray[Any]) -> tuple[Grid, NDArray[Any]]:
    """Return the grid of voxels indexed (i, j, k, layer), and the voxels in the grid's order.

    Two axes must be perpendicular. The third may lean, as that of a CT with a tilted gantry does.
    """
    steps_mm = np.linalg.norm(affine[:, :3], axis=0)
    directions = (affine[:, :3] / steps_mm).T
    cosines = np.abs(directions @ directions.T)
    orders = [order for order in permutations(range(3)) if cosines[order[:2]] < _RIGHT_ANGLE]
    if not orders:
        raise _bad(file, "has no two axes at a right angle", "Resample it onto the images.")
    across, down, through = orders[0]
    layers = voxels.transpose(through, down, across, 3)
    origins = affine[:, 3] + np.outer(np.arange(len(layers)), affine[:, through])
    spacing_mm = float(np.cross(directions[across], directions[down]) @ affine[:, through])
    if spacing_mm < 0:
        origins, layers = origins[::-1], layers[::-1]
    pixel_mm = float(steps_mm[down]), float(steps_mm[across])
    rows, columns = layers.shape[1:3]
    axes = directions[across], directions[down]
    return Grid(origins, *axes, pixel_mm, rows, columns, abs(spacing_mm)), layers
