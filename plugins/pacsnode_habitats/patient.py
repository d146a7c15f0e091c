"""What is kept of a measured patient, for training and for scoring."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pacsnode import sdk
from pacsnode.cardiac import aha
from pacsnode_habitats.settings import Limits, Range
from pacsnode_habitats.supervoxels import Labels


@dataclass(frozen=True, eq=False)
class Patient:
    """A patient's aligned images and supervoxels."""

    corner: NDArray[np.intp]
    """Where the arrays start in the LGE's grid."""
    images: sdk.Floats
    segments: aha.Numbers
    """They are 0 outside the myocardium, and where a modality was not measured."""
    labels: Labels
    """Each voxel's row of `values`; −1 outside the wall or in an excluded supervoxel."""
    values: sdk.Floats
    augmented: sdk.Floats
    ranges: sdk.Floats
    """The limits that applied: by map, normal then plausible, low then high."""

    def to_data(self) -> dict[str, NDArray[Any]]:
        """Give the arrays for `Findings.data`."""
        return vars(self) | {"images": self.images.astype(np.float32)}

    @classmethod
    def from_data(cls, data: Mapping[str, NDArray[Any]]) -> Self:
        """Read a patient back from `Findings.data`."""
        return cls(**{field.name: data[field.name] for field in fields(cls)})

    @property
    def limits(self) -> Limits:
        """Give the limits of T1 and T2 that applied to this patient."""
        t1, t2 = (Range(normal=normal, plausible=other) for normal, other in self.ranges.tolist())
        return Limits(t1=t1, t2=t2)

    @property
    def counts(self) -> sdk.Floats:
        """Count each supervoxel's voxels in segments 1 to 17."""
        counts, used = np.zeros((len(self.values), 17)), self.labels >= 0
        np.add.at(counts, (self.labels[used], self.segments[used] - 1), 1)
        return counts

    @property
    def position(self) -> sdk.Floats:
        """Give the patient's place in a cohort, by what lesions leave alone: T1, T2 and noise."""
        low, normal = np.percentile(self.values[:, 2:], (5, 30), axis=0)
        return np.concatenate([np.median(self.values[:, :2], axis=0), np.log(normal - low + 0.01)])

    def painted(self, values: NDArray[Any], outside: float) -> NDArray[Any]:
        """Put a value for each supervoxel on its voxels."""
        return np.asarray(np.append(values, np.array(outside, values.dtype))[self.labels])

    def on_grid(self, array: NDArray[Any], grid: sdk.Grid, outside: float) -> NDArray[Any]:
        """Place an array of the patient's box in the whole grid of the LGE."""
        whole = np.full(grid.shape, outside, array.dtype)
        whole[tuple(map(slice, self.corner, self.corner + array.shape))] = array
        return whole
