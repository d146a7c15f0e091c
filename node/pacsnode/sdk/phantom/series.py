"""The attributes that all of a phantom's images share, and the packing of their pixels."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import data_element_generator
from pydicom.filewriter import write_data_element
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, generate_uid

from pacsnode.imaging.geometry import Grid
from pacsnode.imaging.writing import decimals, item

Vendor = Literal["siemens", "ge", "philips"]

ISSUER = "pacsnode phantom"
"""The issuer of every phantom's patient ID, by which phantoms are told from patients."""

_MANUFACTURERS = {"siemens": "SIEMENS", "ge": "GE MEDICAL SYSTEMS", "philips": "Philips"}


@dataclass(frozen=True, eq=False)
class Series:
    """What was written for one stack. A vendor may spread it over several DICOM series."""

    grid: Grid
    images: list[Dataset] = field(default_factory=list)
    by_slice: dict[int, Dataset] = field(default_factory=dict)
    """An image of each slice, for a contour to refer to."""

    def add(self, image: Dataset, index: int) -> None:
        """Add an image of the slice with this index."""
        self.images.append(image)
        self.by_slice.setdefault(index, image)


class Scanner:
    """It numbers one study's series and instances. The same identity gives the same UIDs."""

    def __init__(self, identity: str, vendor: Vendor) -> None:
        self.vendor = vendor
        self.start = datetime(2024, 3, 1, 10)
        self.instances: list[Dataset] = []
        self._identity = identity
        self._series = 0
        digits = self._uid("patient")[-8:]
        self.study: dict[str, Any] = {
            "SpecificCharacterSet": "ISO_IR 192",
            "PatientName": f"Phantom^{digits}",
            "PatientID": f"PHANTOM-{digits}",
            "IssuerOfPatientID": ISSUER,
            "PatientBirthDate": "19640301",
            "PatientSex": "O",
            "PatientAge": "060Y",
            "PatientWeight": 70,
            "PatientSize": 1.75,
            "StudyInstanceUID": self._uid("study"),
            "StudyID": "1",
            "StudyDescription": "Synthetic phantom",
            "AccessionNumber": f"PH{digits}",
            "ReferringPhysicianName": "",
            "Manufacturer": _MANUFACTURERS[vendor],
            "ManufacturerModelName": "Phantom writer",
            "FrameOfReferenceUID": self._uid("frame of reference"),
            "PositionReferenceIndicator": "",
            **stamp("Study", self.start),
        }

    def _uid(self, *what: object) -> UID:
        return generate_uid(entropy_srcs=[self._identity, self.vendor, repr(what)])

    def new_series(
        self, sop_class: UID, modality: str, description: str, start: datetime
    ) -> dict[str, Any]:
        """Give the attributes of the study's next series."""
        self._series += 1
        return {
            "SOPClassUID": sop_class,
            "Modality": modality,
            "SeriesInstanceUID": self._uid("series", self._series),
            "SeriesNumber": self._series,
            "SeriesDescription": description,
            **stamp("Series", start),
        }

    def new_instance(self, attributes: dict[str, Any]) -> Dataset:
        """Make the study's next instance from the study's attributes and those given."""
        count = len(self.instances) + 1
        own = {"SOPInstanceUID": self._uid("instance", count), "InstanceNumber": count}
        syntax = ImplicitVRLittleEndian if self.vendor == "ge" else ExplicitVRLittleEndian
        dataset = Dataset()
        for keyword, value in (self.study | own | attributes).items():
            if keyword.endswith("Sequence"):
                setattr(dataset, keyword, value)
            else:
                frozen = tuple(value) if isinstance(value, list) else value
                element = _encoded(keyword, frozen, syntax.is_implicit_VR)
                dataset[element.tag] = element
        dataset.set_original_encoding(syntax.is_implicit_VR, True, ["UTF8"])
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        self.instances.append(dataset)
        return dataset

    def new_image(
        self, series: Series, index: int, stored: NDArray[Any], attributes: dict[str, Any]
    ) -> Dataset:
        """Make an image of one slice from its stored values, and add it to a series."""
        grid = series.grid
        image = self.new_instance(
            {
                "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
                "BodyPartExamined": "CHEST",
                "PatientPosition": "HFS",
                "ImagePositionPatient": decimals(grid.origins_mm[index]),
                "ImageOrientationPatient": decimals([*grid.across, *grid.down]),
                "PixelSpacing": decimals(grid.pixel_mm),
                "SliceThickness": decimals([grid.thickness_mm]),
                "Rows": grid.rows,
                "Columns": grid.columns,
                "SamplesPerPixel": 1,
                "PhotometricInterpretation": "MONOCHROME2",
                "BitsAllocated": 16,
                "BitsStored": 16,
                "HighBit": 15,
                "PixelRepresentation": 1,
            }
            | attributes
        )
        if not (np.abs(np.rint(stored)) <= 32767).all():
            raise ValueError(f"values of slice {index} do not fit the 16 bits of a pixel")
        pixels = np.rint(stored).astype("<i2")
        image.add_new("PixelData", "OW", pixels.tobytes())
        series.add(image, index)
        return image

    def slice_order(self, grid: Grid) -> range:
        """Give the order in which slices are written. GE numbers its images from the head down."""
        return range(grid.shape[0])[:: -1 if self.vendor == "ge" else 1]


@lru_cache(maxsize=1024, typed=True)
def _encoded(keyword: str, value: Any, implicit: bool) -> RawDataElement:
    """Encode an attribute once. A series repeats most of them, and encoding is slow."""
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = implicit, True
    element = item(**{keyword: list(value) if isinstance(value, tuple) else value})[keyword]
    write_data_element(buffer, element, ["UTF8"])
    buffer.seek(0)
    return cast(RawDataElement, next(data_element_generator(buffer, implicit, True)))  # type: ignore[arg-type]


def stamp(level: str, moment: datetime) -> dict[str, str]:
    """Give the date and time attributes of a level, such as StudyDate and StudyTime."""
    return {f"{level}Date": f"{moment:%Y%m%d}", f"{level}Time": f"{moment:%H%M%S.%f}"}
