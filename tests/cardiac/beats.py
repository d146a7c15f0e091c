"""Beating hearts whose volumes are known."""

from dataclasses import replace

import numpy as np
from matplotlib.path import Path as Polygon

from pacsnode import sdk
from pacsnode.cardiac.phantom import Heart, Tissue, cine


class BeatingStudy:
    """A cine of the phantom heart. With an odd number of phases, the middle one is end-systole."""

    def __init__(self, seed=0, phases=13, shape=(12, 96, 96), pixel_mm=1.5, order=None, **motion):
        self.phantom = sdk.Phantom("beat", seed, "ge")
        self.heart = replace(Heart.random(self.phantom.rng), **{"descent_mm": 10} | motion)
        self.grid = self.heart.short_axis(shape, (10, pixel_mm, pixel_mm))
        images = cine(self.heart, self.grid, self.phantom.rng, phases)
        self.series = self.phantom.mr(images[order or slice(None)], self.grid, sdk.Role.CINE)
        self.images, self.phases = list(self.phantom.instances), len(order or images)

    def masks(self, contraction):
        labels = self.heart.labels(self.grid, contraction)
        return labels == Tissue.CAVITY, labels == Tissue.MYOCARDIUM

    def true_ml(self, contraction, tissue=Tissue.CAVITY):
        """Count on slices of 1 mm, so that the truth does not depend on the cine's slices."""
        fine = self.heart.short_axis((120, 64, 64), (1, 1.5, 1.5))
        return fine.volume_ml(self.heart.labels(fine, contraction) == tissue)

    def outline(self, masks, phases):
        """Add an RTSTRUCT, each of whose regions refers to the images of its own phase."""
        structures = self.phantom.regions(self.series, masks)
        uids = [image.SOPInstanceUID for image in self.images]
        for roi, phase in zip(structures.ROIContourSequence, phases, strict=True):
            for contour in roi.ContourSequence:
                reference = contour.ContourImageSequence[0]
                at = uids.index(reference.ReferencedSOPInstanceUID)
                reference.ReferencedSOPInstanceUID = uids[at - at % self.phases + phase]


def ge_systolic_cavity(data, stack):
    """The cavity that the Sunnybrook team drew on the eighth of cine-ge's 20 phases."""
    centres = np.indices(stack.grid.shape[1:])[::-1].reshape(2, -1).T + 0.5
    mask = np.zeros(stack.grid.shape, bool)
    for index, frame in enumerate(stack.frames[7]):
        name = f"IM-0001-{int(frame.instance.path.stem):04}-icontour-manual.txt"
        if (path := data / "cine-ge/contours/i-contours" / name).exists():
            mask[index] = Polygon(np.loadtxt(path)).contains_points(centres).reshape(mask.shape[1:])
    return mask


def frames_of(seg, label):
    """The indices of one segment's frames in a SEG."""
    (number,) = (item.SegmentNumber for item in seg.SegmentSequence if item.SegmentLabel == label)
    return [
        index
        for index, groups in enumerate(seg.PerFrameFunctionalGroupsSequence)
        if groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number
    ]
