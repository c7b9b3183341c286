"""Small models of the methods that are made of sums, for the tests of corrections, merging and updates."""

import jax
import numpy as np
import orbax.checkpoint as ocp

from oddl_jax import OnlineClassifier

METHODS = ["ridge", "oddl_plus"]
WIDTH = 12
AMPLE = {"memory": 1000}  # a sample from which two models with equal sums get much the same weights
NAMES = np.array(list("abcdefghijklmnop"))


def unchanged(rows):
    """An encoder, so that rows count as pretrained features."""
    return rows


def classifier(method, encoder=unchanged, class_weight="balanced", **settings):
    """By default `ridge` fits nothing to a random sample, so equal sums give equal probabilities."""
    small = {"gate.filters": 16} | ({"memory": 200} if method == "oddl_plus" else {})
    changes = {key.replace("__", "."): value for key, value in settings.items()}
    return OnlineClassifier(method, settings=small | changes, encoder=encoder, class_weight=class_weight)


def rows(count, seed=0, classes=4, width=WIDTH):
    random = np.random.default_rng(seed)
    y = random.integers(0, classes, count)
    centres = 0.7 * np.random.default_rng(99).normal(size=(len(NAMES), width))
    return (1 + centres[y] + random.normal(size=(count, width))).astype(np.float32), NAMES[y]


PROBES = rows(300, seed=1234)[0]


def exact_part(estimator):
    """What depends on the sums alone: `oddl_plus` fits its probabilities to a random sample, but not its novelty."""
    return estimator.predict_proba(PROBES) if estimator.method == "ridge" else estimator.novelty(PROBES)


def assert_same_sums(found, expected, tolerance=2e-3):
    assert found.classes_.tolist() == expected.classes_.tolist()
    np.testing.assert_allclose(exact_part(found), exact_part(expected), atol=tolerance)
    assert (found.predict(PROBES) == expected.predict(PROBES)).mean() > 0.95


def copies_in(arrays, x):
    """How many of the rows x are anywhere in the arrays."""
    content = b"".join(np.asarray(array).tobytes() for array in jax.tree.leaves(arrays))
    return sum(row.tobytes() in content for row in x)


def stored_arrays(folder):
    """Read by Orbax itself, from the only state that the folder may hold."""
    (state,) = folder.glob("checkpoints/state-*")
    return ocp.PyTreeCheckpointer().restore(state)
