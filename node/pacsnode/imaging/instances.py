"""One DICOM file: its header, read without the pixels, and the proof that the file is whole."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    MediaStorageDirectoryStorage,
)

from pacsnode.imaging import limits
from pacsnode.imaging.skimming import LONGEST_VALUE, UNDEFINED_LENGTH, skim
from pacsnode.imaging.tags import FLATTENED, Tags, flatten
from pacsnode.problems import Refused

_PIXEL_TAGS = (0x7FE00010, 0x7FE00008, 0x7FE00009)
_PER_FRAME_GROUPS, _MODALITY_LUT = 0x52009230, 0x00283000
_LOCATED = {*_PIXEL_TAGS, _PER_FRAME_GROUPS, _MODALITY_LUT}
_HEAD_BYTES = 2**17
_RESEND = "Export or send it again."

_as_uid = lru_cache(maxsize=256)(UID)  # pydicom validates each one that it makes


@dataclass(frozen=True, slots=True, eq=False)
class DicomInstance:
    """This is one DICOM file, with the attributes that pacsnode reads. Its pixels stay on disk."""

    path: Path
    syntax: UID
    tags: Tags
    has_pixels: bool
    has_functional_groups: bool
    has_modality_lut: bool
    pixel_offset: int | None
    """Where plain little-endian integer pixels start in the file; None if they need decoding."""
    pixel_bytes: int = 0
    """The length of the pixel data, unless it is compressed."""
    fragments_offset: int | None = None
    """Where compressed pixel data starts in the file."""

    @property
    def uid(self) -> str:
        """Return the SOP Instance UID."""
        return self.tags.text("SOPInstanceUID")

    @property
    def sop_class(self) -> UID:
        """Return the SOP Class UID."""
        return _as_uid(self.tags.text("SOPClassUID"))

    @property
    def study_uid(self) -> str:
        """Return the Study Instance UID."""
        return self.tags.text("StudyInstanceUID")

    @property
    def series_uid(self) -> str:
        """Return the Series Instance UID."""
        return self.tags.text("SeriesInstanceUID")

    @property
    def frame_count(self) -> int:
        """Return the number of frames, which is 1 for a classic image."""
        return self.tags.count("NumberOfFrames") or 1

    @property
    def is_lossy(self) -> bool:
        """Tell whether the pixels are or ever were compressed with loss."""
        return self.tags.text("LossyImageCompression") == "01" or is_lossy_syntax(self.syntax)

    def header(self) -> Dataset:
        """Read the whole header from the file."""
        return dcmread(self.path, stop_before_pixels=True, force=True)


def is_lossy_syntax(syntax: str) -> bool:
    """Tell whether a transfer syntax may have discarded information."""
    if not syntax.startswith("1.2.840.10008.1.2.4."):
        return False
    return syntax.rpartition(".4.")[2] not in {"57", "70", "80", "90", "92", "110", "201", "202"}


def read_instance(path: Path, content: bytes | None = None) -> DicomInstance:
    """Read a file's header, from its content if that is at hand.

    Raises `Refused` if it is not a whole DICOM instance.
    """
    size = path.stat().st_size if content is None else len(content)
    if size > limits.INSTANCE_BYTES:
        raise Refused("too_large", f"The file has {size:,} bytes, past the limit of 4 GiB.")
    with path.open("rb") if content is None else BytesIO(content) as file:
        head = content or file.read(_HEAD_BYTES)
        try:
            dataset, syntax, size = _parse(file, head, size)
            tags = flatten(dataset)
        except Refused:
            raise
        except Exception as error:  # damaged bytes make pydicom raise nearly anything
            raise Refused(
                "unreadable", f"The header is damaged ({type(error).__name__}).", _RESEND
            ) from error
    _check_whole(dataset, size)
    for keyword in ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"):
        if keyword not in tags:
            raise Refused("no_identity", f"The file has no {keyword}.", _RESEND)
    pixels = _pixel_element(dataset)
    plain = syntax in (ImplicitVRLittleEndian, ExplicitVRLittleEndian)
    instance = DicomInstance(
        path,
        syntax,
        tags,
        has_pixels=pixels is not None,
        has_functional_groups=_PER_FRAME_GROUPS in dataset,
        has_modality_lut=_MODALITY_LUT in dataset,
        pixel_offset=pixels.value_tell if pixels and plain and pixels.tag == 0x7FE00010 else None,
        pixel_bytes=pixels.length if pixels and pixels.length != UNDEFINED_LENGTH else 0,
        fragments_offset=pixels.value_tell
        if pixels and pixels.length == UNDEFINED_LENGTH
        else None,
    )
    _check_pixels(instance, pixels)
    return instance


def _parse(file: BinaryIO, head: bytes, size: int) -> tuple[Dataset, UID, int]:
    """Return the data set without its large values, its syntax, and the size of its stream."""
    if skimmed := skim(head, size, FLATTENED, _LOCATED):
        return skimmed[0], _as_uid(skimmed[1]), size
    file.seek(0)
    # Older archives write the bare data set, which starts with group 0002 or 0008.
    if read_preamble(file, force=True) is None and file.read(2) not in (b"\x02\0", b"\x08\0"):
        raise Refused("not_dicom", "The file is not DICOM.")
    file.seek(132 if file.tell() > 2 else 0)
    meta = read_dataset(file, False, True, stop_when=lambda tag, _vr, _length: tag >> 16 != 2)
    if _uid(meta, 0x00020002) == MediaStorageDirectoryStorage:
        raise Refused("dicomdir", "The file is a DICOMDIR; the files it lists are read directly.")
    syntax = _uid(meta, 0x00020010)
    if syntax == DeflatedExplicitVRLittleEndian:
        size = _inflated_size(file)
        file.seek(0)
        return dcmread(file, defer_size=LONGEST_VALUE, force=True), syntax, size
    dataset = read_dataset(
        file,
        is_implicit_VR=syntax in ("", ImplicitVRLittleEndian),
        is_little_endian=syntax != ExplicitVRBigEndian,
        defer_size=LONGEST_VALUE,
    )
    if not syntax:
        syntax = ImplicitVRLittleEndian if dataset.original_encoding[0] else ExplicitVRLittleEndian
    return dataset, syntax, size


def _uid(meta: Dataset, tag: int) -> UID:
    element = meta.get_item(tag)
    value = element.value if element is not None else None
    return _as_uid(value.decode("latin-1").strip(" \0") if isinstance(value, bytes) else "")


def _inflated_size(file: BinaryIO) -> int:
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while chunk := file.read(2**16):
        size += len(inflater.decompress(chunk))
        if size > limits.INSTANCE_BYTES:
            raise Refused("too_large", "The file inflates past the limit of 4 GiB.")
    return size


def _pixel_element(dataset: Dataset) -> RawDataElement | None:
    for tag in _PIXEL_TAGS:
        element = dataset.get_item(tag, keep_deferred=True)
        if isinstance(element, RawDataElement):
            return element
    return None


def _check_whole(dataset: Dataset, size: int) -> None:
    last = next(reversed(dataset.values()), None)  # type: ignore[call-overload]
    if isinstance(last, RawDataElement) and last.length != UNDEFINED_LENGTH:
        missing = last.value_tell + last.length - size
        if missing > 0:
            raise Refused("truncated", f"The file ends {missing:,} bytes too early.", _RESEND)


def _check_pixels(instance: DicomInstance, pixels: RawDataElement | None) -> None:
    tags = instance.tags
    if pixels is None:
        if "Image Storage" in instance.sop_class.name or "BitsAllocated" in tags:
            raise Refused("truncated", "The image ends before its pixel data does.", _RESEND)
    elif pixels.length != UNDEFINED_LENGTH and tags.count("SamplesPerPixel") <= 1:
        values = tags.count("Rows") * tags.count("Columns") * instance.frame_count
        declared = values * tags.count("BitsAllocated") // 8
        if pixels.length < declared:
            raise Refused(
                "truncated",
                f"The header declares {declared:,} bytes of pixels and the file has "
                f"{pixels.length:,}.",
                _RESEND,
            )
