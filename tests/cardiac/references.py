"""Contours that people drew, and studies of the phantom heart."""

from dataclasses import dataclass

import numpy as np
from matplotlib.path import Path as Polygon
from PIL import Image

from pacsnode import cardiac, sdk
from pacsnode.cardiac import contouring
from pacsnode.cardiac.phantom import Heart, Tissue, write_cine
from pacsnode.imaging.input_files import find_files
from pacsnode.imaging.study import read_study
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.offline import analysing
from training import sunnybrook


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


@dataclass
class Patient:
    image: np.ndarray
    grid: sdk.Grid
    cavity: np.ndarray
    wall: np.ndarray
    """With the outline's 0.55 px taken off each radius."""
    wall_as_stored: np.ndarray

    def contour(self, network):
        return contouring.contour(network, self.image, self.grid)


def sunnybrook_patient(data, name):
    """The end-diastolic slices, apex first, at a typical spacing: the files give none."""
    folder = data / "myocardium-labels" / name
    slices = [each for each in sunnybrook.read_patient(folder)[::-1] if each.epicardium is not None]
    image, inner, outer = np.array(
        [(s.image, s.endocardium, s.epicardium) for s in slices]
    ).swapaxes(0, 1)
    stored = np.array([Image.open(path) for path in sorted(folder.glob("*-label.png"))[::-1]])
    grid = sdk.Grid.regular(image.shape, (9, sunnybrook.PIXEL_MM, sunnybrook.PIXEL_MM))
    return Patient(image, grid, inner >= 0, (outer >= 0) & (inner < 0), stored == 2)


def cine_in(folder, scratch):
    (instances,) = analysing.read_folder(find_files([folder], scratch)).studies.values()
    stacks = read_study(instances, VendorProfiles()).stacks
    (cine,) = (each for each in stacks if each.traits.plane == "short_axis")
    return cine


def ge_contours(data, cine):
    """The cavity and wall of cine-ge from its polygons, whose pixel centres are at halves."""
    slices = {int(f.instance.path.stem): i for row in cine.frames for i, f in enumerate(row)}
    centres = np.indices(cine.grid.shape[1:])[::-1].reshape(2, -1).T + 0.5
    masks = {kind: np.zeros(cine.grid.shape, bool) for kind in "io"}
    for path in (data / "cine-ge/contours/o-contours").iterdir():
        number = int(path.name.split("-")[2])
        for kind, mask in masks.items():
            name = f"{kind}-contours/IM-0001-{number:04}-{kind}contour-manual.txt"
            polygon = Polygon(np.loadtxt(data / "cine-ge/contours" / name))
            mask[slices[number]] = polygon.contains_points(centres).reshape(mask.shape[1:])
    return masks["i"], masks["o"] & ~masks["i"]


class Study:
    """A small cine of the phantom heart, with its true masks."""

    def __init__(self, seed=0, vendor=None, phases=6, shape=(12, 112, 112), **view):
        self.phantom = sdk.Phantom("heart", seed, vendor)
        self.heart = Heart.random(self.phantom.rng)
        self.grid = self.heart.short_axis(shape, **view)
        self.series = write_cine(self.phantom, self.heart, self.grid, phases)
        labels = self.heart.labels(self.grid)
        self.cavity, self.wall = labels == Tissue.CAVITY, labels == Tissue.MYOCARDIUM

    def outline(self, masks, points=None):
        return self.phantom.regions(self.series, masks, points)


def as_a_patients(phantom, algorithm):
    """Unmark a phantom, so that its contours count as made in the way that their file says."""
    for instance in phantom.instances:
        instance.IssuerOfPatientID = "HOSPITAL"
        for roi in instance.get("StructureSetROISequence", []):
            roi.ROIGenerationAlgorithm = algorithm


def true_ventricle(heart, grid):
    """The phantom's own contour, as if it had been found."""
    labels = heart.labels(grid)
    image = cardiac.phantom.cine(heart, grid, np.random.default_rng(0), 1)[0].astype(np.float32)
    return cardiac.LeftVentricle(
        grid, 0, image, labels == Tissue.CAVITY, labels == Tissue.MYOCARDIUM
    )
