"""K-Tensors against the authors' `ktensors` package, and its recovery of planted clusters.

python benchmarks/ktensors_speed.py                       # sizes up to 100, and recovery
python benchmarks/ktensors_speed.py abide                 # the peer takes minutes
python benchmarks/ktensors_speed.py sizes --regions 200 300   # the peer needs 10 GB at 300
"""

import argparse
import warnings
from functools import partial

import dask
import numpy as np
from common import abide, header, row, timed
from KTensors import KTensors

import xconnectome as xc

PEER_MAX_ITER = 100  # its labels can cycle for ever
warnings.simplefilter("ignore", RuntimeWarning)  # from its empty clusters


def race(name, ds, seeds):
    """One start, four clusters and center="mean", for each seed that the peer finishes."""
    matrices = np.asarray(ds.connectivity.values, float)
    theirs, ours, excess = [], [], []
    for seed in seeds:
        np.random.seed(seed)  # noqa: NPY002  (the peer draws from the global generator)
        try:
            seconds, (_, frames, *_) = timed(KTensors(matrices, 4, PEER_MAX_ITER).clustering)
        except np.linalg.LinAlgError:  # an empty cluster
            continue
        peer_loss = ds.ktensors.distance(frames.real).min("cluster").sum().item()
        fit = partial(ds.ktensors.fit, 4, center="mean", n_init=1, seed=seed)
        own_seconds, clusters = timed(fit, repeats=3)
        theirs.append(seconds)
        ours.append(own_seconds)
        excess.append(clusters.loss.item() / peer_loss - 1)
    if not theirs:
        return row(name, f"0 of {len(seeds)}", *"----")
    finished = f"{len(theirs)} of {len(seeds)}"
    ratio = f"{sum(theirs) / sum(ours):.0f}×"
    row(name, finished, np.mean(theirs), np.mean(ours), ratio, f"{max(excess):+.2%}")


RACE = (
    "Cohort",
    "Peer finished",
    "ktensors (s)",
    "xconnectome (s)",
    "Ratio",
    "Worst loss against it",
)


def real(options):
    header(*RACE)
    race("ABIDE, 986 × 116", abide(), range(options.seeds))


def sizes(options):
    header(*RACE)
    for n_regions in options.regions:
        ds = xc.simulate.planted(1003, n_regions, 4, n_frames=2 * n_regions + 100)
        race(f"Planted, 1,003 × {n_regions}", ds, range(options.seeds))


def recovery(options):
    header("Regions", "Clusters", "Least ARI of the oracle", "Least ARI of the default fit")
    for n_regions in 25, 50, 100:
        for count in 3, 4, 5, 6:
            cohorts = (
                xc.simulate.planted(1003, n_regions, count, seed=s) for s in range(options.seeds)
            )
            scores = [xc.simulate.accuracy(ds, ["oracle", "moment"]).ari.values for ds in cohorts]
            row(n_regions, count, *np.min(scores, axis=0))


PARTS = {"abide": real, "sizes": sizes, "recovery": recovery}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--regions", type=int, nargs="+", default=[15, 25, 50, 100])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    dask.config.set({"xconnectome.progress": False})
    for part in options.parts or ["sizes", "recovery"]:
        PARTS[part](options)
