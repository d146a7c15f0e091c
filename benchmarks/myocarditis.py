"""Myocarditis from files to results, and registration. With --baseline, the paper's steps too.

The baseline takes minutes: N4 and registration run at full size, as SimpleITK does by default.
"""

import logging
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import SimpleITK
from radiomics.featureextractor import RadiomicsFeatureExtractor
from skimage.metrics import structural_similarity

from pacsnode import sdk
from pacsnode_myocarditis import phantom, preprocessing, validation
from tests.support.tools import VENV_BIN

SHAPE = (10, 320, 320)


def analyze(patient, scratch):
    """Wall and CPU seconds and the peak of resident memory, over all the command's processes."""
    phantom.write(study := sdk.Phantom(), patient)
    study.save(scratch / "in")
    command = VENV_BIN / "pacsnode", "analyze", scratch / "in", "--profile", "myocarditis"
    start, peak, cpu_s = time.perf_counter(), 0, {}
    process = psutil.Popen([*command, "--out", scratch / "out"], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = process, *process.children(recursive=True)
            cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start, sum(cpu_s.values()), peak / 2**30


@contextmanager
def step(name, totals):
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    yield
    taken = np.array([time.perf_counter() - wall_s, time.process_time() - cpu_s])
    print(f"  {name}: {taken[0]:.0f} s, {taken[1]:.0f} s of CPU", flush=True)
    totals += taken


def as_printed(patient):
    """From arrays and a given contour to features; it reads no files and writes no report."""
    logging.getLogger("radiomics").setLevel(logging.ERROR)
    totals, images = np.zeros(2), {}
    for name, scan in patient.scans.items():
        with step(f"N4 of {name}", totals):
            image = scan.grid.to_image(scan.values[0] if name == "cine" else scan.values)
            even = SimpleITK.N4BiasFieldCorrection(image, SimpleITK.OtsuThreshold(image, 0, 1))
            images[name] = SimpleITK.RescaleIntensity(even, 0, 1)
    for name in ("t2", "lge"):
        with step(f"Registration of {name}", totals):
            images[name] = registered_as_printed(images["cine"], images[name])
    with step("Features", totals):
        extractor = RadiomicsFeatureExtractor(binWidth=25, resampledPixelSpacing=[1, 1, 1])
        extractor.enableImageTypes(LoG={"sigma": [1.0, 2.0, 3.0]}, Wavelet={"wavelet": "db4"})
        for image in images.values():
            extractor.execute(image, patient.scans["cine"].grid.to_image(patient.myocardium))
    return totals


def registered_as_printed(fixed, moving):
    geometry = SimpleITK.CenteredTransformInitializerFilter.GEOMETRY
    transform = SimpleITK.CenteredTransformInitializer(
        fixed, moving, SimpleITK.AffineTransform(3), geometry
    )
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetOptimizerAsGradientDescent(1.0, 300, 1e-6)
    method.SetInterpolator(SimpleITK.sitkBSpline)
    method.SetInitialTransform(transform, inPlace=False)
    try:
        transform = method.Execute(fixed, moving)
    except RuntimeError:
        print("  The optimiser left the image")
    moved = SimpleITK.Resample(moving, fixed, transform, SimpleITK.sitkBSpline)
    ssim = structural_similarity(*map(SimpleITK.GetArrayFromImage, (fixed, moved)), data_range=1)
    print(f"  {method.GetOptimizerIteration()} iterations, SSIM {ssim:.2f}")
    return moved


def registration_errors_mm(seed):
    patient = phantom.simulate(np.random.default_rng(seed), seed % 2, "A", 1, SHAPE, shift_mm=7)
    images = {name: (scan.values.reshape(SHAPE), scan.grid) for name, scan in patient.scans.items()}
    heart = preprocessing.prepare(images, patient.myocardium)
    for name in ("t2", "lge"):
        yield validation.error_mm(heart.sequences[name].registration, patient, name)


if __name__ == "__main__":
    case = phantom.simulate(np.random.default_rng(1000), True, "A", 25, SHAPE, shift_mm=7)
    with TemporaryDirectory() as folder:
        wall, cpu, peak_gb = analyze(case, Path(folder))
    print(
        f"Three sequences of 10 × 320 × 320 to results: {wall:.1f} s (target 25), "
        f"{cpu:.1f} s of CPU, {peak_gb:.2f} GB (target 1.5)"
    )
    errors = [each for seed in range(1000, 1004) for each in registration_errors_mm(seed)]
    print(
        f"Left of a 7 mm shift, over {len(errors)} stacks: {np.mean(errors):.2f} mm, "
        f"at worst {max(errors):.2f} (target 1.5)",
        flush=True,
    )
    if "--baseline" in sys.argv:
        slow_wall, slow_cpu = as_printed(case)
        print(
            f"The paper's steps: {slow_wall:.0f} s, {slow_cpu:.0f} s of CPU: "
            f"{slow_wall / wall:.1f} and {slow_cpu / cpu:.1f} times as long (target 8)"
        )
