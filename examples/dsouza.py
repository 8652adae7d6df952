"""D'Souza's Table 1 and figures, on the subjects with autism at ABIDE's NYU site.

The paper's 52 children are not in ABIDE I. Each model is run with the paper's settings and with the
defaults, beside the mean predictor. Saves table1.csv and the figures.
"""

import abide
import numpy as np
import pandas as pd
from sklearn.metrics import normalized_mutual_info_score as nmi

PAPER = {
    "standardize": False,
    "shrink_intercept": True,
    "sigma_prior": (3, 1),
    "weighting": "training_fit",
}
GRID = [0.1, 1, 10, 100]  # the paper searches a grid of prior variances that it does not give
MODELS = {
    "Mean": {"model": "mean"},
    "BLR, paper": {"model": "blr", "prior_variance": GRID, **PAPER},
    "SVSS, paper": {
        "model": "svss",
        "slab_variance": GRID,
        "spike_variance": [0.001, 0.01],
        **PAPER,
    },
    "BLR, default": {"model": "blr"},
    "SVSS, default": {"model": "svss"},
    "Ridge, default": {"model": "ridge"},
    "Subnetwork, default": {"model": "subnetwork"},
}
TARGETS = ["ADOS_TOTAL", "SRS_RAW_TOTAL"]


def table_1(cv):
    """rMSE as the mean ± SD over folds, and the scores of all held-out subjects together."""
    columns = {}
    for split in ("train", "test"):
        rmse = cv.fold_score.sel(metric="rmse", split=split, drop=True)
        mean, sd = rmse.mean("fold_id").to_series(), rmse.std("fold_id", ddof=1).to_series()
        columns[f"rMSE {split}"] = mean.map("{:.2f} ± ".format) + sd.map("{:.2f}".format)
    for metric, title in {"nmi": "NMI test", "r2": "R² test", "coverage": "Coverage"}.items():
        columns[title] = cv.score.sel(metric=metric).to_series().map("{:z.2f}".format)
    return pd.DataFrame(columns)


arguments = abide.arguments(__doc__)
nyu = abide.load(arguments.folder, site="NYU")
ds = nyu.isel(subject=(nyu.DX_GROUP == 1) & nyu.ADOS_TOTAL.notnull() & nyu.SRS_RAW_TOTAL.notnull())
print(ds.sizes["subject"], "subjects with autism and both scores")

cv = ds.behavior.cross_validate(TARGETS, MODELS, folds=5, n_components=15)
table = table_1(cv)
table.to_csv(arguments.output / "table1.csv")
print(table.to_string(), *cv.verdict.values, sep="\n")

# NMI depends on the bins. With a bin for each whole score, even shuffled predictions score high.
rng = np.random.default_rng(0)
for target in TARGETS:
    held_out = cv.sel(target=target, model="BLR, paper")
    true, predicted = held_out.observed.values, held_out.prediction.values.round()
    shuffled = np.mean([nmi(true, rng.permutation(predicted)) for _ in range(200)])
    print(f"{target}: NMI of whole scores {nmi(true, predicted):.2f}, shuffled {shuffled:.2f}")

fit = ds.cpc.fit(n_components=15)
blr = ds.behavior.fit("ADOS_TOTAL", cpc=fit, **MODELS["BLR, paper"])
svss = ds.behavior.fit("ADOS_TOTAL", cpc=fit, **MODELS["SVSS, paper"])
# The paper's 10,000 sweeps of a random walk. Expect the notice that it has not converged.
joint = ds.behavior.fit("ADOS_TOTAL", "joint", cpc=fit, version="paper", chains=2)
fitted = joint["posterior_predictive"].y.mean(["chain", "draw"])
error, rhat = ((fitted - ds.ADOS_TOTAL) ** 2).mean() ** 0.5, joint["posterior"].worst_rhat
print(f"Joint model: rMSE {error:.2f} on its own training subjects; worst R-hat {rhat:.1f}")

plots = {
    "scree": ds.cpc.plot_scree(15),
    "blr-histograms": blr.behavior.plot_predictive(),
    "svss-histograms": svss.behavior.plot_predictive(),
    "svss-held-out": cv.behavior.plot_predictions("SVSS, paper", "ADOS_TOTAL"),
    "blr-prior-posterior": blr.behavior.plot_prior_posterior(),
    "svss-inclusion": svss.behavior.plot_inclusion(),
    "svss-subnetworks": svss.behavior.plot_subnetworks(),
    "joint-histograms": joint.behavior.plot_predictive(),
    "joint-trace": joint.behavior.plot_trace(),
    "joint-inner-products": joint.behavior.plot_inner_products(),
    "joint-reconstruction": ds.behavior.plot_reconstruction(joint),
    "comparison": cv.behavior.plot_comparison("ADOS_TOTAL", metric="rmse"),
}
for name, plot in plots.items():
    plot.figure.savefig(arguments.output / f"{name}.png", dpi=150)
