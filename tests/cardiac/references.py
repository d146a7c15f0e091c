"""Contours that people drew, and studies of the phantom heart."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from matplotlib.path import Path as Polygon

from pacsnode import cardiac, sdk
from pacsnode.cardiac import contouring
from pacsnode.cardiac.phantom import Heart, Tissue, write_cine
from pacsnode.cardiac.rings import rings_of
from pacsnode.imaging.input_files import find_files
from pacsnode.imaging.study import read_study
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.offline import analysing
from training import sunnybrook


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


@dataclass
class Patient:
    """The masks have the outline's 0.55 px taken off each radius."""

    image: np.ndarray
    grid: sdk.Grid
    cavity: np.ndarray
    wall: np.ndarray
    systole: np.ndarray
    systolic_cavity: np.ndarray

    def contour(self, network):
        return contouring.contour(network, self.image, self.grid)

    def systolic_contour(self, network):
        """Contour end-systole around the place where end-diastole shows the ventricle."""
        location = contouring.locate(network, self.image, self.grid)
        grid = sdk.Grid.regular(self.systole.shape, self.grid.spacing_mm)
        location = replace(location, slice=len(self.systole) // 2)
        return contouring.contour(network, self.systole, grid, location)

    def accuracy(self, network):
        found, systolic = self.contour(network), self.systolic_contour(network)
        found_ef = 1 - systolic.cavity.sum() / found.cavity.sum()
        drawn_ef = 1 - self.systolic_cavity.sum() / self.cavity.sum()
        return Accuracy(
            dice(found.myocardium, self.wall),
            dice(found.cavity, self.cavity),
            dice(systolic.cavity, self.systolic_cavity),
            100 * (found.myocardium.sum() / self.wall.sum() - 1),
            100 * (found_ef - drawn_ef),
            np.count_nonzero(self.wall.any(axis=(1, 2)) & ~found.myocardium.any(axis=(1, 2))),
        )


class Accuracy(NamedTuple):
    wall_dice: float
    cavity_dice: float
    systolic_cavity_dice: float
    mass_error_percent: float
    ef_error_points: float
    slices_lost: int


def sunnybrook_patient(data, name, scale=1, shift_px=(0, 0)):
    """The drawn slices, apex first, at a typical spacing: the files give none.

    `scale` shrinks the whole patient, and `shift_px` moves the contours over the images.
    """
    slices = sunnybrook.read_patient(data / "myocardium-labels" / name)[::-1]
    slices = [each.with_contours_moved(shift_px) for each in slices]
    (image, inner, outer), (systole, systolic, _) = (
        np.array(
            [
                (s.image, s.endocardium, s.outermost)
                for s in slices
                if (s.epicardium is None) == kind
            ]
        ).swapaxes(0, 1)
        for kind in (False, True)
    )
    spacing_mm = np.multiply(scale, (9, sunnybrook.PIXEL_MM, sunnybrook.PIXEL_MM))
    grid = sdk.Grid.regular(image.shape, tuple(spacing_mm))
    return Patient(image, grid, inner >= 0, (outer >= 0) & (inner < 0), systole, systolic >= 0)


def phantom_wall_error_mm(network, wall_mm, seed):
    """Found less true thickness, as the mean over the basal and middle slices of a phantom."""
    rng = np.random.default_rng(seed)
    heart = replace(Heart.random(rng), wall_mm=wall_mm)
    grid = heart.short_axis((14, 144, 144), rotation_deg=rng.uniform(0, 360))
    image = cardiac.phantom.cine(heart, grid, rng, 1)[0].astype(np.float32)
    labels, found = heart.labels(grid), contouring.contour(network, image, grid)
    true = rings_of(labels == Tissue.CAVITY, labels == Tissue.MYOCARDIUM, grid)
    found_mm = {r.slice: r.thickness_mm for r in rings_of(found.cavity, found.myocardium, grid)}
    upper = [ring for ring in true if heart.axes.level(ring.centre_mm) < 2 / 3]
    return np.mean([found_mm.get(ring.slice, 0) - ring.thickness_mm for ring in upper])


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
