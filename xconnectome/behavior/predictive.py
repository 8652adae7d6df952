"""What every model hands back: a predictive distribution, and the groups of its tree."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri

#: The quantiles that bound the 90% predictive interval.
INTERVAL = (0.05, 0.95)
#: A fitted model's groups by name. Its dimensions get their labels later.
Groups = dict[str, xr.Dataset]


class Predictive(NamedTuple):
    """The predictive distribution of each subject's score, in the target's units."""

    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def normal(cls, mean: np.ndarray, sd: np.ndarray) -> "Predictive":
        """Normal distributions."""
        return cls(mean, sd, *(mean + ndtri(share) * sd for share in INTERVAL))

    def shifted(self, by: np.ndarray) -> "Predictive":
        """The same distributions, each moved by its own amount."""
        return Predictive(self.mean + by, self.sd, self.lower + by, self.upper + by)
