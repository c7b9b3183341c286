"""Methods whose predictions a test decides, for checking what the package does with them."""

import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd

from oddl_jax import DriftClassifier, parts

# It goes into the state, so that streams with different scripts share their compiled code.
_SCRIPT = np.zeros((50_000, 2), np.float32)


def _as_prediction(probabilities, spec):
    return parts.Prediction(jnp.pad(probabilities, [(0, 0), (0, spec.num_classes - probabilities.shape[1])]))


def features_as_probabilities(config, spec):
    """The factory of a method that learns nothing."""

    def step(live, batch):
        return live, parts.Info(False, {})

    return parts.Learner(lambda key: parts.State(jnp.zeros(1)), step, lambda live, x: _as_prediction(x, spec))


@functools.cache
def _scripted(spec):
    def step(live, batch):
        return live | {"learned": live["learned"] + batch.mask.sum()}, parts.Info(False, {})

    def predict(live, x):
        return _as_prediction(live["script"][live["learned"] + jnp.arange(len(x))], spec)

    return parts.Learner(lambda key: parts.State({"learned": jnp.int32(0), "script": _SCRIPT.copy()}), step, predict)


def scripted_alerts(x, y, probability, cuts=(), folder=None):
    """The alerts of a stream of the classes 0 and 1, or None, on which a model gives class 1 this `probability`.

    The features are named a, b, c... At each of the `cuts` the estimator is saved in `folder`, and opened again.
    """
    _SCRIPT[: len(x)] = np.c_[1 - probability, probability][:, [y[0], 1 - y[0]]]  # classes are numbered as they come
    parts.register_method("scripted", lambda config, spec: _scripted(spec), drift=True)
    table = pd.DataFrame(x, columns=list("abcde")[: x.shape[1]])
    model = DriftClassifier("scripted")
    for rows in np.split(np.arange(len(x)), cuts):
        if rows[0]:
            model.save(folder)
            model = DriftClassifier.load(folder)
        model.learn_many(table.iloc[rows], y[rows])
    return model.changes
