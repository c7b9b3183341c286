"""What is watched in a row: each feature's level, its spread and whether it is missing, alone and times the label."""

from typing import NamedTuple

import numpy as np

from oddl_jax.kernels.scaling import clipped_scores, quantiles

FARTHEST_SCORE = 3.0
LABEL_BITS = 4
PER_FEATURE = 3


class Scale(NamedTuple):
    """Per column. It is fixed by the first rows after a change."""

    centre: np.ndarray
    unit: np.ndarray
    usual_distance: np.ndarray


def scale_of(rows: np.ndarray) -> Scale:
    """Neither a missing value nor a lone outlier affects it much."""
    count = np.maximum((~np.isnan(rows)).sum(0), 1)
    tame = np.clip(rows, *quantiles(rows, 0.02, 0.98))
    centre = np.nansum(tame, 0) / count
    deviation = np.sqrt(np.nansum(np.square(tame - centre), 0) / count)
    unit = np.where(deviation > 1e-6 * np.abs(centre), deviation, 1e-6 * np.abs(centre) + 1e-30)
    return Scale(centre, unit, np.abs(clipped_scores(rows, centre, unit, FARTHEST_SCORE)).mean(0))


def label_columns(y: np.ndarray) -> np.ndarray:
    """(N, L): a number itself, or the last bits of a class's number."""
    return y[:, None] if y.dtype.kind == "f" else y[:, None] >> np.arange(LABEL_BITS) & 1


def factors(rows: np.ndarray, scale: Scale, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows hold `features` inputs, then perhaps a loss and `label_columns`. The statistics are the products of:

    (..., 1 + L): one, and the label's columns;
    (..., 3 × features + 2): each feature's level, spread and absence; one; and the loss, or zero.
    """
    scores = clipped_scores(rows, scale.centre, scale.unit, FARTHEST_SCORE)
    x = scores[..., :features]
    ones = np.ones_like(scores[..., :1])
    loss = scores[..., features : features + 1] if rows.shape[-1] > features else 0 * ones
    of_features = [x, np.abs(x) - scale.usual_distance[:features], np.isnan(rows[..., :features])]
    return np.concatenate([ones, scores[..., features + 1 :]], -1), np.concatenate([*of_features, ones, loss], -1)
