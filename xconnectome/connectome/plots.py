"""Plots of a cohort's matrices and of its quality report."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from xconnectome import plotting

_MOST_TICKS = 40


def plot_quality(report: xr.Dataset, figure: Figure | None) -> Figure:
    """A histogram of each measure, with the outlying subjects marked."""
    panels = {
        "n_frames": "Time points",
        "rank": f"Rank, of {report.attrs['n_regions']}",
        "distance": "Distance from the mean matrix",
    }
    shown = [name for name in panels if name in report]
    figure, grid = plotting.panels(figure, len(shown), 3, (3.2, 2.4))
    outlier = report["outlier"].values.astype(bool)
    for ax, name in zip(grid, shown, strict=True):
        values = report[name].values
        ax.hist(
            [values[~outlier], values[outlier]],
            bins=_bins(values).tolist(),
            stacked=True,
            color=[plotting.COLOURS[0], plotting.COLOURS[5]],
            label=["Others", f"Outlying ({outlier.sum()})"],
        )
        ax.set(xlabel=panels[name], ylabel="Subjects")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=name != "distance", min_n_ticks=1))
        ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    if outlier.any():
        ax.legend(frameon=False)
    return figure


def _bins(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    if values.dtype.kind == "f":
        return np.linspace(low - 1e-6 * (1 + high), high + 1e-6 * (1 + high), 31)
    step = (high - low) // 30 + 1
    return np.arange(low - step - 0.5, high + 2 * step, step)


def plot_matrix(cohort: xr.Dataset, matrix: np.ndarray, title: str, ax: Axes | None) -> Axes:
    ax = plotting.axes(ax, (6.2, 5.2))
    names, ticks = plotting.region_names(cohort), np.arange(len(matrix), dtype=float)
    if "roi_network" in cohort and len(matrix) > _MOST_TICKS:
        networks = cohort["roi_network"].values.astype(str)
        order = np.argsort(networks, kind="stable")
        matrix = matrix[np.ix_(order, order)]
        found, starts, counts = np.unique(networks[order], return_index=True, return_counts=True)
        names, ticks = np.array([*map(plotting.literal, found)]), starts + (counts - 1) / 2
        for start in starts[1:]:
            ax.axhline(start - 0.5, color=plotting.GREY, linewidth=0.4)
            ax.axvline(start - 0.5, color=plotting.GREY, linewidth=0.4)
    image = plotting.show_matrix(ax, matrix)
    step = -(-len(ticks) // _MOST_TICKS)
    ax.set_xticks(ticks[::step], names[::step], rotation=90, fontsize=6)
    ax.set_yticks(ticks[::step], names[::step], fontsize=6)
    ax.set_title(plotting.literal(title))
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label=cohort.attrs["kind"].capitalize())
    return ax
