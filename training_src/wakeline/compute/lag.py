"""Holds a first-order lag along a series."""

import numpy as np
from scipy.linalg.lapack import dtbtrs


def first_order_lag(values: np.ndarray, rate: float) -> np.ndarray:
    """Filters along the last axis, from rest: each step goes `rate` of the way to the value.

    That is a banded system of equations. SciPy's `lfilter` is no faster, and takes half a second to import.
    """
    if rate >= 1 or not values.size:
        return values
    bands = np.full((2, values.shape[-1]), rate - 1.0, order="F")
    return dtbtrs(bands, rate * values.T, uplo="L", diag="U", overwrite_b=True)[0].T.reshape(values.shape)
