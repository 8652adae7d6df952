"""k-means under the four distances that Zhang and Tarpey compare with, each with its own mean."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xconnectome import schema
from xconnectome.engine.blocks import Blocks
from xconnectome.engine.checkpoint import Arrays
from xconnectome.engine.tasks import Tasks
from xconnectome.errors import InputError, check_choice, check_count
from xconnectome.io.transforms import for_full_rank
from xconnectome.kernels.features import pack, unpack
from xconnectome.kernels.spd import matrix_function, shrink
from xconnectome.kernels.spectra import shrunk_logarithms
from xconnectome.ktensors.fit import best_run, by_size, check_clusters
from xconnectome.ktensors.lloyd import fill_empty

#: pyRiemann's names. Its log-det distance is the symmetric one (Stein's).
_CURVED = {"affine_invariant": "riemann", "log_det": "logdet"}
METRICS = ("euclidean", "log_euclidean", *_CURVED)


def baseline(
    ds: xr.Dataset, n_clusters: int, metric: str, n_init: int, max_iter: int, seed: int
) -> xr.Dataset:
    """See `KTensorsAccessor.baseline`."""
    ds = schema.as_cohort(ds, "ktensors.baseline", schema.SEMIDEFINITE)
    check_choice("metric", metric, METRICS)
    settings = {
        "n_clusters": check_clusters(n_clusters, ds.sizes["subject"]),
        "max_iter": check_count("max_iter", max_iter),
        "seed": check_count("seed", seed, 0),
    }
    blocks, n_init = Blocks.of_cohort(ds).load(), check_count("n_init", n_init)
    shrinkage = 0.0 if metric == "euclidean" else for_full_rank(ds, None, f"The {metric} distance")
    if metric != "euclidean" and not blocks.squared_norms.all():
        raise InputError(f"The {metric} distance is undefined for a matrix of zeros.")
    space: _Flat | _Curved
    if metric in _CURVED:
        space = _Curved(blocks.stack(shrink, shrinkage), _CURVED[metric])
    else:  # log-Euclidean k-means is Euclidean k-means on logarithms
        space = _Flat.of(blocks.stack(_packed, None if metric == "euclidean" else shrinkage))
    jobs = [{"restart": i, **settings} for i in range(n_init)]
    small = blocks.n_subjects * blocks.n_regions**2 < 1e5
    best = best_run(Tasks(space).map(_kmeans, jobs, "Restarts", small))
    order = by_size(best["label"], n_clusters)
    centers = np.array([space.matrix(center) for center in best["center"][order]])
    if metric == "log_euclidean":
        centers = matrix_function(centers, np.exp)
    return xr.Dataset(
        {
            "label": ("subject", np.argsort(order)[best["label"]]),
            "center": (("cluster", "roi", "roi2"), centers),
            "distance": (("subject", "cluster"), best["distance"][:, order]),
            "loss": best["loss"],
            "n_iter": best["n_iter"],
        },
        {
            "subject": ds["subject"].variable,
            "cluster": np.arange(n_clusters),
            "roi2": ds["roi2"].variable,
            **schema.region_coords(ds),
        },
        schema.result_attrs(
            "k-means",
            ds,
            converged=bool(best["converged"]),
            metric=metric,
            shrinkage=shrinkage,
            n_init=n_init,
            **settings,
        ),
    )


def _packed(block: np.ndarray, shrinkage: float | None) -> np.ndarray:
    """The matrices as rows; with a `shrinkage`, their logarithms."""
    if shrinkage is None:
        return pack(block)
    return np.concatenate([pack(found) for *_, found in shrunk_logarithms(block, [shrinkage])])


class _Flat(NamedTuple):
    """Packed matrices, less their mean, under the Euclidean distance."""

    points: np.ndarray
    origin: np.ndarray
    norms: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "_Flat":
        points -= (origin := points.mean(0))
        return cls(points, origin, np.vecdot(points, points))

    def mean(self, members: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
        return members / members.sum() @ self.points

    def squared_distances(self, center: np.ndarray) -> np.ndarray:
        return self.norms - 2 * (self.points @ center) + center @ center

    def matrix(self, center: np.ndarray) -> np.ndarray:
        return unpack(center + self.origin)


class _Curved(NamedTuple):
    """Matrices under one of pyRiemann's distances, whose means are found by iteration."""

    points: np.ndarray
    metric: str

    def mean(self, members: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
        from pyriemann.geometry.mean import gmean

        return gmean(self.points[members], metric=self.metric, init=guess)

    def squared_distances(self, center: np.ndarray) -> np.ndarray:
        from pyriemann.geometry.distance import distance

        return distance(self.points, center, metric=self.metric, squared=True).ravel()

    def matrix(self, center: np.ndarray) -> np.ndarray:
        return center


def _kmeans(
    space: _Flat | _Curved, restart: int, n_clusters: int, max_iter: int, seed: int
) -> Arrays:
    """Lloyd's iteration from a k-means++ seeding. A cluster that nobody left or joined rests."""
    rng, count = np.random.default_rng([seed, restart]), len(space.points)
    distances = np.empty((count, n_clusters))
    for k in range(n_clusters):
        weights = distances[:, :k].min(axis=1) + 1e-300 if k else np.ones(count)
        chosen = rng.choice(count, p=weights / weights.sum())
        distances[:, k] = space.squared_distances(space.points[chosen]).clip(0)
    labels = fill_empty(distances.argmin(axis=1), distances.min(axis=1), n_clusters)
    centers: list[Any] = [None] * n_clusters
    n_iter, changed = 0, list(range(n_clusters))
    while n_iter < max_iter and changed:
        for k in changed:
            centers[k] = space.mean(labels == k, centers[k])
            distances[:, k] = space.squared_distances(centers[k]).clip(0)
        moved = fill_empty(distances.argmin(axis=1), distances.min(axis=1), n_clusters)
        changed = np.union1d(labels[moved != labels], moved[moved != labels]).tolist()
        n_iter, labels = n_iter + 1, moved
    return {
        "label": labels,
        "center": np.array(centers),
        "distance": distances,
        "loss": np.array(distances.min(axis=1).sum()),
        "n_iter": np.array(n_iter),
        "converged": np.array(not changed),
    }
