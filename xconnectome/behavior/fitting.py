"""Fit one model to a whole cohort as a DataTree, and apply such a tree to another cohort."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from xconnectome import schema
from xconnectome.behavior import predictor
from xconnectome.behavior.confounds import Coding, read_confounds
from xconnectome.behavior.models import MODELS, USING_CPC, joint, prepare, specify
from xconnectome.behavior.predictive import Groups
from xconnectome.behavior.splits import without_repeats
from xconnectome.behavior.target import Target, as_probability, as_text
from xconnectome.behavior.training import Training
from xconnectome.engine.blocks import Blocks
from xconnectome.engine.threads import serial_blas
from xconnectome.errors import InputError, notify
from xconnectome.grouping import read_groups
from xconnectome.kernels.scores import METRICS, TWO_LEVEL_METRICS, scores

_LABELLED = ("chain", "draw", "component", *schema.MATRIX_DIMS)


def fit(
    cohort: xr.Dataset,
    target: Target,
    model: str,
    cpc: xr.Dataset | None,
    confounds: Sequence[str],
    groups: Sequence[str],
    options: dict[str, Any],
) -> xr.DataTree:
    """See `BehaviorAccessor.fit`."""
    basis = None
    if cpc is not None:
        cohort, basis = _reuse(cohort, cpc, model, options["n_components"])
        options = options | {"n_components": basis.shape[1]}
    units, subjects = read_groups(cohort, groups), cohort["subject"].values[target.known]
    used = without_repeats(target.known, target.values, units)
    cohort, y = cohort if used.all() else cohort.isel(subject=used), target.values[used]
    (spec,) = specify([model], options, len(y), cohort.sizes["roi"]).values()
    columns, everyone = read_confounds(cohort, confounds), np.ones(len(y), bool)
    with serial_blas:
        blocks = Blocks.of_cohort(cohort)
        logarithms = prepare(blocks, [spec], whole=True)
        training = Training(blocks, everyone, units[used], logarithms, basis, whole=True)
        training = training.given(columns, spec.intercept)
        found = MODELS[model](training, y[:, None], **spec.options)
        stored = found.groups()
    stored["confounds"] = training.coding.with_target(columns, everyone, y).to_dataset(subjects)
    if "observed_data" not in stored:
        stored["observed_data"] = xr.Dataset({"y": ("subject", y)})
    if not found.converged:
        notify(f"The {model} model of {target.name} has not converged: do not rely on its draws.")
    parameters = {"model": model, "confounds": confounds, "seed": options["seed"], **spec.options}
    attrs = schema.result_attrs("model", cohort, converged=found.converged, **parameters)
    stored["predictor"].attrs |= {
        name: attrs[name] for name in ("kind", "transforms", "exclusions")
    }
    tree = xr.DataTree()
    tree.attrs = attrs | {"model": model, "target_mean": y.mean()} | target.attrs
    tree.children = {name: xr.DataTree(one) for name, one in _labelled(stored, cohort).items()}
    return tree


def _reuse(
    cohort: xr.Dataset, cpc: xr.Dataset, model: str, n_components: object
) -> tuple[xr.Dataset, np.ndarray]:
    schema.check_result(cpc, "cpc", "cpc=")
    if model not in ("mean", *USING_CPC):
        raise InputError(f"The {model} model does not use cpc=; ridge, blr, svss and joint do.")
    if n_components not in (None, cpc.sizes["component"]):
        raise InputError(f"n_components is {n_components}, but cpc= has {cpc.sizes['component']}.")
    cohort = schema.like_training(cohort, cpc, "The decomposition")
    return cohort, cpc["basis"].transpose("roi", "component").values


def _labelled(groups: Groups, cohort: xr.Dataset) -> Groups:
    """Give every group the labels of the dimensions that it uses."""
    regions, labelled = schema.region_coords(cohort), {}

    @cache  # an index takes longer to make than many a model
    def labels(dim: str, size: int) -> xr.Coordinates:
        if dim == "roi":
            return xr.Coordinates(regions)
        return xr.Coordinates({dim: cohort.variables[dim] if dim in cohort.dims else range(size)})

    for name, group in groups.items():
        sizes = {**group.sizes, **({"roi": cohort.sizes["roi"]} if name == "predictor" else {})}
        known = [labels(dim, sizes[dim]) for dim in _LABELLED if dim in sizes and dim not in group]
        if not known:
            labelled[name] = group
            continue
        coords = xr.Coordinates(
            {key: one for part in (group.coords, *known) for key, one in part.variables.items()},
            {key: one for part in (group, *known) for key, one in part.xindexes.items()},
        )
        variables = {key: group.variables[key] for key in group}
        labelled[name] = xr.Dataset(variables, coords, group.attrs)
    return labelled


def predict(ds: xr.Dataset, model: xr.DataTree) -> xr.Dataset:
    """See `BehaviorAccessor.predict`."""
    schema.check_result(model, "model", "predict")
    groups = {name: node.to_dataset() for name, node in model.children.items()}
    cohort = schema.like_training(ds, groups["predictor"], "The model")
    coding = Coding.from_dataset(groups["confounds"])
    if lacking := [name for name in coding.levels if name not in cohort.variables]:
        raise InputError(f"The model needs the confound {lacking[0]!r}, which this cohort lacks.")
    labels = [name for name, levels in coding.levels.items() if levels]
    columns = read_confounds(cohort, list(coding.levels), labels)
    fixed = coding.fixed(columns, cohort.sizes["subject"])
    with serial_blas:
        blocks = Blocks.of_cohort(cohort)
        if model.attrs["model"] == "joint":
            predictive = joint.apply(groups, blocks, fixed)
        else:
            predictive = predictor.predict(groups["predictor"], blocks, fixed)
    predictive = coding.widen(predictive, columns)
    if "positive" in model.attrs:
        predictive = as_probability(predictive, model.attrs["target_mean"])
    mean, _, lower, upper = predictive
    return xr.Dataset(
        {"prediction": ("subject", mean), "lower": ("subject", lower), "upper": ("subject", upper)},
        coords={"subject": cohort["subject"].values},
        attrs={str(key): value for key, value in model.attrs.items()} | {"result": "prediction"},
    )


def score(ds: xr.Dataset, model: xr.DataTree) -> xr.Dataset:
    """See `BehaviorAccessor.score`."""
    predicted = predict(ds, model)
    attrs, two_level = predicted.attrs, "positive" in predicted.attrs
    y = schema.phenotype(schema.as_cohort(ds, "score"), attrs["target"])
    if two_level:
        levels = [as_text(y) == attrs[level] for level in ("negative", "positive")]
        y = np.select(levels, [0, 1], np.nan)
    elif y.dtype.kind != "f":
        raise InputError(f"{attrs['target']!r} was numeric in training, but is text here.")
    if (seen := predicted.indexes["subject"].isin(model["confounds"]["subject"].values)).any():
        notify(f"{seen.sum()} subjects have IDs that the model was trained on, and are not scored.")
    y = np.where(seen, np.nan, y)
    known, metrics = np.isfinite(y), list(TWO_LEVEL_METRICS if two_level else METRICS)
    found = np.full((2, len(metrics)), np.nan)
    if known.any():
        mean, ones = np.full(known.sum(), attrs["target_mean"]), np.ones(known.sum())
        for row, values in enumerate([predicted.to_dataarray().values[:, known], [mean] * 3]):
            found[row] = scores(
                ones[None], y[known], np.array(values), ones, mean if two_level else None
            )
        found[1, metrics.index("coverage")] = np.nan  # the bare mean has no interval
    scored = predicted.assign(
        observed=("subject", y), score=("metric", found[0]), mean_score=("metric", found[1])
    )
    return scored.assign_coords(metric=metrics)
