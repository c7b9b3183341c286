"""Early stopping of the experts: if they are less accurate than the gate, they stop and the gate predicts alone."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Info, Learner, State
from oddl_jax.methods.oddl.contracts import Router
from oddl_jax.methods.oddl.mixture import MixtureState

EVIDENCE_BITS = 8.0
COMPARISONS = (1, 2, 4)  # multiples of the trial's rows. Each costs a solve of the gate, so there are few


def bits_against_experts(gate_is_right: np.ndarray, experts_are_right: np.ndarray) -> float:
    """A sign test, in bits: the evidence that the gate is right more often, on rows where only one of them is."""
    gate_wins = int((gate_is_right & ~experts_are_right).sum())
    expert_wins = int((experts_are_right & ~gate_is_right).sum())
    if gate_wins <= expert_wins:
        return 0.0
    disputed = gate_wins + expert_wins
    wins = np.array([gate_wins, expert_wins])
    from scipy.special import xlogy  # only runs on trial pay for this import

    return float(xlogy(wins, 2 * wins / disputed).sum()) / math.log(2)


def on_trial(mixture: Learner[MixtureState, Any], router: Router, trial_rows: int) -> Learner[MixtureState, Any]:
    """`router` is the mixture's, an ensemble whose experts may stop. They are evaluated on its withheld rows."""

    def step(live: MixtureState, batch: Batch) -> tuple[MixtureState, Info]:
        has_stopped = live.router.has_stopped

        def learn(_: Array, carry: tuple[MixtureState, Array]) -> tuple[MixtureState, Array]:
            stepped, info = mixture.step(carry[0], batch)
            return stepped, info.metrics["loss"]

        # A loop of no turns leaves the state in place, where a branch would copy it.
        live, loss = jax.lax.fori_loop(0, jnp.where(has_stopped, 0, 1), learn, (live, jnp.zeros(())))
        watched, _, is_full = router.watch(live.router, live.key, batch._replace(mask=batch.mask & has_stopped))
        live = live._replace(router=live.router._replace(ensemble=watched.ensemble), consolidation_due=is_full)
        return live, Info(live.review_due | is_full, {"loss": loss})

    def gate_rows(state: State[MixtureState]) -> int:
        return int(jax.device_get(state.live.router.ensemble.intake.counts).sum())

    def evidence(state: State[MixtureState]) -> float:
        hits = mixture.readout(state).fit.value.hits
        return bits_against_experts(hits["gate"], hits["experts"])

    def grow(state: State[MixtureState]) -> tuple[State[MixtureState], dict[str, Any]]:
        before = gate_rows(state)
        state, notes = mixture.grow(state)
        is_due = any(before < multiple * trial_rows <= gate_rows(state) for multiple in COMPARISONS)
        if not is_due or state.live.router.has_stopped or evidence(state) < EVIDENCE_BITS:
            return state, notes
        live = state.live._replace(router=state.live.router._replace(has_stopped=jnp.bool(True)))
        event = {"event": "the experts trail the gate, so they stop training", "milestone": "experts_stopped_at"}
        return state._replace(live=live), event | notes

    return mixture._replace(step=step, grow=grow)
