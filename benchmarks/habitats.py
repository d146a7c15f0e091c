"""One patient from files to results, and fitting an atlas beside dense spectral clustering."""

import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.cluster import SpectralClustering

from benchmarks._timing import apart, timed
from pacsnode import sdk
from pacsnode.cardiac import phantom as anatomy
from pacsnode_habitats import phantom, power_transform, validation
from pacsnode_habitats.atlas import Atlas
from pacsnode_habitats.settings import AT_3T, Training
from pacsnode_habitats.spectral_clustering import fit_clusters
from tests.support.tools import pacsnode

COPIES = 9
"""A patient brings this many sets of supervoxels: their own, and the augmented ones."""


def fit(some, patients):
    """Seconds and peak MB in a process of its own. Distinct patients are made by adding noise."""
    rng = np.random.default_rng(0)
    cohort = [np.tile(some[number % len(some)], (COPIES, 1)) for number in range(patients)]
    cohort = [each * rng.normal(1, 0.002, each.shape) for each in cohort]
    start = time.perf_counter()
    Atlas.fit(cohort, AT_3T, Training())
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return sum(map(len, cohort)), time.perf_counter() - start, peak_mb


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        heart = anatomy.Heart.random((study := sdk.Phantom()).rng)
        phantom.write_study(study, heart, [phantom.Lesion(("lge", "t1"), 240)])
        anatomy.write_cine(study, heart)
        study.save(Path(scratch, "in"))
        command = "analyze", Path(scratch, "in"), "--profile", "habitats", "--out", scratch
        print(
            f"One patient, contoured on cine: {timed(lambda: pacsnode(*command)):.1f} s (target 15)"
        )
    some = [each.values for each in validation.cohort(range(25), 0.05)]
    for patients in (250, 1000):
        count, seconds, peak_mb = apart(fit, some, patients)
        print(f"{patients} patients, {count:,} supervoxels: {seconds:.0f} s, {peak_mb:.0f} MB")
    values = np.concatenate(some)[:8000]
    points = power_transform.box_cox(values, power_transform.fit_box_cox(values))
    ours = timed(lambda: fit_clusters(points, Training()).assign(points))
    dense = SpectralClustering(32, affinity="laplacian", gamma=0.25, random_state=0)
    theirs = timed(lambda: dense.fit(points), repeats=1)
    print(f"8,000 supervoxels: {ours:.2f} s against {theirs:.1f} s dense (target 15 times)")
