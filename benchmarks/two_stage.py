"""CPC against pymanopt, and BLR and SVSS against PyMC. Needs the dependency group ``peers``.

python benchmarks/two_stage.py [cpc_all] [cpc_nyu] [blr] [svss]
"""

import logging
import sys
from functools import partial

import arviz as az
import numpy as np
from common import abide, at_best_threads, nyu_autism, row, timed

K, CHAINS, DRAWS = 15, 4, 2500


def trust_regions(matrices, k=K):
    """pymanopt from the same start, with the exact gradient and Hessian of the relative loss."""
    import pymanopt

    n, p, _ = matrices.shape
    total, rows = np.square(matrices).sum(), matrices.reshape(n * p, p)
    manifold, last = pymanopt.manifolds.Stiefel(p, k), {}

    def at(basis):
        if not np.array_equal(last.get("basis"), basis):
            product = (rows @ basis).reshape(n, p, k)
            last.update(
                basis=basis.copy(), value=(product, np.einsum("npk,pk->nk", product, basis))
            )
        return last["value"]

    @pymanopt.function.numpy(manifold)
    def cost(basis):
        return 1 - np.square(at(basis)[1]).sum() / total

    @pymanopt.function.numpy(manifold)
    def gradient(basis):
        return -4 / total * np.einsum("npk,nk->pk", *at(basis))

    @pymanopt.function.numpy(manifold)
    def hessian(basis, step):
        product, forms = at(basis)
        moved = 2 * np.einsum("npk,pk->nk", product, step)
        turned = np.einsum("npk,nk->pk", (rows @ step).reshape(n, p, k), forms)
        return -4 / total * (np.einsum("npk,nk->pk", product, moved) + turned)

    problem = pymanopt.Problem(
        manifold, cost, euclidean_gradient=gradient, euclidean_hessian=hessian
    )
    start = np.linalg.eigh(matrices.mean(0))[1][:, : -k - 1 : -1]
    optimizer = pymanopt.optimizers.TrustRegions(verbosity=0)
    return optimizer.run(problem, initial_point=start).cost


def cpc(name, ds):
    ours, fit = timed(lambda: ds.cpc.fit(K), 9)
    theirs, loss = at_best_threads(lambda: trust_regions(ds.connectivity.values))
    row(f"CPC, {name}: seconds", ours, theirs, theirs / ours)
    row(f"CPC, {name}: relative loss", f"{fit.loss.item():.8f}", f"{loss:.8f}", "")


def cpc_all():
    cpc("986 subjects", abide())


def cpc_nyu():
    cpc("NYU", nyu_autism())


def regression(ds, target, model, sampler, **priors):
    """Least effective draws a second of the weights and σ: ours and the peer's, by prior."""
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.ERROR)
    fit = ds.cpc.fit()
    count = fit.sizes["component"]
    x, y = (
        (v - v.mean(0)) / v.std(0, ddof=d)
        for v, d in ((fit.coefficients.values, 0), (ds[target].values, 1))
    )
    with pm.Model() as peer:
        sigma = pm.Deterministic("sigma", pm.InverseGamma("variance", 3, 1) ** 0.5)
        variance = priors.get("prior_variance")
        if model == "svss":
            included = pm.Bernoulli("included", 0.5, shape=count)
            variance = pm.math.where(included, priors["slab_variance"], priors["spike_variance"])
        weight = pm.Normal("weight", 0, sigma * variance**0.5, shape=count)
        pm.Normal("y", pm.Flat("intercept") + x @ weight, sigma, observed=y)
    theirs, drawn = sampler(peer)

    def rate(tree, seconds):
        ess = az.ess(tree, var_names=["weight", "sigma"])
        return min(float(ess[name].min()) for name in ("weight", "sigma")) / seconds

    for name, options in (("the same prior", priors), ("default grid of priors", {})):
        ours, tree = timed(partial(ds.behavior.fit, target, model, cpc=fit, **options), 9)
        yield f"{model}, {name}", rate(tree, ours), rate(drawn, theirs)


def nuts_rates(ds, target):
    import nutpie

    def sample(model):
        compiled = nutpie.compile_pymc_model(model)
        return timed(
            lambda: nutpie.sample(compiled, draws=DRAWS, chains=CHAINS, seed=0, progress_bar=False),
            3,
        )

    return regression(ds, target, "blr", sample, prior_variance=0.1)


def pymc_rates(ds, target):
    import pymc as pm

    def sample(model):
        options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
        drawn = pm.sample(DRAWS, chains=CHAINS, cores=2, model=model, **options)
        return drawn["posterior"].attrs["sampling_time"], drawn  # without compilation

    return regression(ds, target, "svss", sample, slab_variance=0.1, spike_variance=0.001)


def on_nyu(rates):
    for name, ours, theirs in rates(nyu_autism(), "ADOS_TOTAL"):
        row(f"{name}: effective draws a second", ours, theirs, ours / theirs)


if __name__ == "__main__":
    parts = {"cpc_all": cpc_all, "cpc_nyu": cpc_nyu}
    parts |= {"blr": partial(on_nyu, nuts_rates), "svss": partial(on_nyu, pymc_rates)}
    row("Job", "xconnectome", "Peer", "Ratio")
    for name in sys.argv[1:] or parts:
        parts[name]()
