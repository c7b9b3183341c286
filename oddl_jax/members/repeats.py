"""Rows that a stream repeats on purpose, as in a second epoch or after oversampling. It runs on the host.

A held-out score must leave out all such copies, or a member that memorises would look perfect. Rows that recur by
chance stay apart, since the rows to predict will recur in the same way.
"""

import numpy as np
import pandas as pd

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.members.fingerprints import Fingerprints, fingerprints_of, identities

FEWEST_ROWS = 100  # different ones. Fewer may be all that there are, as in a truth table
CHANCE_FACTOR = 1.5  # N rows with this times log N nats of entropy seldom coincide


def _usual_copies(distinct: pd.DataFrame) -> pd.Series:
    """By class, where most rows have copies: equally many each, or while those of the most varied class have none."""
    copies = distinct.groupby("y")["copies"]
    usual = copies.quantile(0.5, "lower")
    is_regular = (distinct["copies"] == distinct["y"].map(usual)).groupby(distinct["y"]).mean() > 0.5
    return usual[(usual > 1) & (is_regular | (usual[copies.size().idxmax()] == 1))]


def _may_coincide(x: np.ndarray, count: int) -> bool:
    """Whether `count` rows like these would often be equal by chance, if their columns were independent."""
    flat = np.nan_to_num(x.reshape(len(x), -1))
    agreement = (flat == np.roll(flat, 1, 0)).mean(0).clip(min=1 / len(x))
    return count < FEWEST_ROWS or -np.log(agreement).sum() < CHANCE_FACTOR * np.log(count)


def joined(
    rows: WeightedRows, priorities: np.ndarray, learned: Fingerprints, spec: Spec
) -> tuple[WeightedRows, np.ndarray]:
    """A sample and its priorities, with one row for each set of copies. It has the weight of all those `learned`."""
    learned = learned.take(learned.weights > 0)
    table = pd.DataFrame({"y": learned.y, "weight": learned.weights}, identities(learned))
    if table.index.is_unique or not len(rows.y):
        return rows, priorities
    distinct = table.groupby(level=0).agg(y=("y", "first"), copies=("y", "size"), weight=("weight", "sum"))
    # A row with twice the usual copies was there twice before the stream was repeated.
    distinct["originals"] = (distinct["copies"] // distinct["y"].map(_usual_copies(distinct))).clip(lower=1)
    if distinct["originals"].isna().all():
        return rows, priorities
    sampled = distinct.reindex(identities(fingerprints_of(rows, spec)))
    if _may_coincide(rows.x[~sampled.index.duplicated()], len(distinct)):
        return rows, priorities
    is_kept = ~(sampled.groupby(level=0).cumcount() >= sampled["originals"]).to_numpy()
    weights = np.fmax((sampled["weight"] / sampled["originals"]).to_numpy(np.float32), rows.weights)
    return rows._replace(weights=weights).take(is_kept), priorities[is_kept]
