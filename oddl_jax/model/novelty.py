"""Novelty scores, and the threshold above which a row counts as novel."""

import math
from typing import Any

import numpy as np

from oddl_jax.core.learner import Prediction
from oddl_jax.errors import OddlError


def novelty_of(prediction: Prediction) -> Any:
    """(N,): the learner's own measure, or minus its best expert's ELBO. None if it has no density."""
    if prediction.novelty is None and prediction.affinity is not None:
        return -prediction.affinity.max(1)
    return prediction.novelty


def required_novelty(prediction: Prediction) -> Any:
    novelty = novelty_of(prediction)
    if novelty is None:
        raise OddlError("this method has no density, so it cannot say what is novel. Use oddl_plus")
    return novelty


def novelty_threshold(usual: np.ndarray, false_alarms: float) -> float:
    """What a new row exceeds with a probability of at most `false_alarms`, if it is like the rows behind `usual`.

    It is the conformal quantile of those novelties, which must be of rows that the model has not learned.
    """
    if not 0 < false_alarms < 1:
        raise OddlError(f"the false-alarm rate is a share between 0 and 1, such as 0.05, not {false_alarms}")
    allowed = math.floor(false_alarms * (len(usual) + 1))
    if not allowed:
        needed = math.ceil(1 / false_alarms) - 1
        raise OddlError(
            f"a false-alarm rate of {false_alarms:g} takes {needed:,} rows to set, and there are {len(usual):,}"
        )
    return float(np.sort(usual)[-allowed])
