"""An ensemble as the router of a mixture, whose experts are then one of its members."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core import memory
from oddl_jax.core.batch import Batch, WeightedRows
from oddl_jax.core.protocols import Combining
from oddl_jax.members.ensemble import Ensemble, EnsembleState, Readout, in_use, usual_novelty, weights_of
from oddl_jax.methods.oddl.contracts import Router

WITHHELD_SHARE = 0.1  # at most, so that the experts of a short stream still learn most of it


class RouterState(NamedTuple):
    ensemble: EnsembleState
    withheld: memory.Memory  # a sample of the whole stream that no expert has learned
    has_stopped: Array | None = None  # () bool, if the experts are on trial


def as_router(ensemble: Ensemble, on_trial: bool = False) -> Router[RouterState, Readout]:
    """The withheld rows are a random sample. The newest are all the active expert's, and would hide routing errors."""
    assert ensemble.trained is not None
    capacity = ensemble.trained.withheld_rows

    def init(key: Array) -> RouterState:
        withheld = memory.empty_memory(capacity, ensemble.spec)
        return RouterState(ensemble.init(key), withheld, jnp.bool(False) if on_trial else None)

    def watch(state: RouterState, key: Array, batch: Batch) -> tuple[RouterState, Array, Array]:
        offer_key, slot_key = jax.random.split(key)
        offered = batch._replace(mask=batch.mask & jax.random.bernoulli(offer_key, WITHHELD_SHARE, batch.mask.shape))
        is_withheld = memory.reservoir_slots(state.withheld, slot_key, offered) < capacity
        withheld = memory.reservoir_update(state.withheld, slot_key, offered)
        received, is_full = ensemble.receive(state.ensemble, batch)
        return RouterState(received, withheld, state.has_stopped), batch.mask & ~is_withheld, is_full

    def readout(state: RouterState, experts: Any) -> Readout:
        if state.has_stopped:
            return ensemble.solve(state.ensemble)
        x, y, _, offered, _ = jax.device_get(state.withheld)
        withheld = WeightedRows(x, y, np.ones(len(y), np.float32)).take(slice(offered))
        return ensemble.solve(state.ensemble, experts, withheld)

    def consolidate(state: RouterState) -> RouterState:
        return state._replace(ensemble=ensemble.absorb(state.ensemble))

    return Router(init, watch, consolidate, readout, ensemble.predict, usual_novelty, Combining(weights_of, in_use))
