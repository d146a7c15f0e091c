"""Step E: spectral clustering through landmarks, which is linear in size and takes new points."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from pacsnode import sdk
from pacsnode_habitats.settings import Clustering

_FITTED_PER_LANDMARK = 40
_CHUNK = 4096


@dataclass(frozen=True, eq=False)
class Clusters:
    """A spectral embedding, and the centres of the clusters in it."""

    settings: Clustering
    landmarks: sdk.Floats
    projection: sdk.Floats
    centroids: sdk.Floats

    def assign(self, points: sdk.Floats) -> NDArray[np.intp]:
        """Give the nearest cluster of each point."""
        labels = [np.empty(0, np.intp)]
        for start in range(0, len(points), _CHUNK):
            affinity = _affinity(points[start : start + _CHUNK], self.landmarks, self.settings)
            labels.append(scipy.cluster.vq.vq(_unit(affinity @ self.projection), self.centroids)[0])
        return np.concatenate(labels)


def fit_clusters(points: sdk.Floats, settings: Clustering) -> Clusters:
    """Approximate the normalised affinities by Nyström's method, and cluster their eigenvectors by
    k-means.
    """
    from sklearn.cluster import KMeans  # slow to import, and needed only in training

    rng = np.random.default_rng(settings.seed)
    distinct = np.unique(
        rng.permutation(points)[: _FITTED_PER_LANDMARK * settings.landmarks], axis=0
    )
    landmarks = rng.permutation(distinct)[: settings.landmarks]
    affinity = _affinity(distinct, landmarks, settings)
    if settings.kernel == "nearest_neighbors":  # two points are joined by the landmarks they share
        root = np.diag(affinity.sum(axis=0).clip(1) ** -0.5)
    else:
        values, vectors = np.linalg.eigh(_affinity(landmarks, landmarks, settings))
        kept = values > 1e-8 * values[-1]
        root = vectors[:, kept] / np.sqrt(values[kept])
    degrees = affinity @ (root @ (root.T @ affinity.sum(axis=0)))
    weighted = affinity / np.sqrt(np.abs(degrees).clip(1e-12))[:, None]
    values, vectors = np.linalg.eigh(root.T @ (weighted.T @ weighted) @ root)
    top = slice(-1, -settings.habitats - 1, -1)
    projection = root @ vectors[:, top] / np.sqrt(values[top].clip(1e-12))
    # Each row is scaled to unit length (Ng, Jordan and Weiss), so its degree drops out.
    kmeans = KMeans(settings.habitats, n_init=1, random_state=settings.seed, tol=1e-3)
    centroids = kmeans.fit(_unit(affinity @ projection)).cluster_centers_
    return Clusters(settings, landmarks, projection, centroids)


def _affinity(points: sdk.Floats, landmarks: sdk.Floats, settings: Clustering) -> sdk.Floats:
    if settings.kernel == "polynomial":
        return np.asarray((points @ landmarks.T / points.shape[1] + 1) ** 3)
    metric = "cityblock" if settings.kernel == "laplacian" else "sqeuclidean"
    distances = scipy.spatial.distance.cdist(points, landmarks, metric)
    if settings.kernel == "nearest_neighbors":
        last = settings.neighbours - 1
        return np.asarray(distances <= np.partition(distances, last)[:, last, None], float)
    distances *= -settings.gamma
    return np.asarray(np.exp(distances, out=distances))


def _unit(rows: sdk.Floats) -> sdk.Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300))
