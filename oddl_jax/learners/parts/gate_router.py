"""Routing by the gate, which is also combined with the experts that it routes to."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels import combination, devices
from oddl_jax.kernels.stacks import Stack
from oddl_jax.learners import memory
from oddl_jax.learners.expert import ExpertModel
from oddl_jax.learners.gate import Gate, GateState, Readout
from oddl_jax.learners.interface import Batch, Prediction
from oddl_jax.learners.parts.contracts import Router
from oddl_jax.learners.parts.elbo_router import affinity, consult

HOLD_OUT_RATE = 0.1
SHORTLIST = 0.1  # an expert is consulted if the gate gives it this share of the favourite's probability


class RouterState(NamedTuple):
    gate: GateState
    held_out: memory.Memory  # a sample of the whole stream that no expert has learned


class Combination(NamedTuple):
    gate: Readout
    experts: Stack
    weights: Array


def gate_router(model: ExpertModel, gate: Gate, held_out_rows: int) -> Router:
    """The weights of the combination come from held-out rows.

    The newest rows would not do: they all belong to the active expert, so they hide routing errors.
    """

    def init(key: Array) -> RouterState:
        return RouterState(gate.init(key), memory.empty(held_out_rows, model.spec))

    def watch(state: RouterState, key: Array, batch: Batch) -> tuple[RouterState, Array, Array]:
        offer_key, slot_key = jax.random.split(key)
        offered = batch.mask & jax.random.bernoulli(offer_key, HOLD_OUT_RATE, batch.mask.shape)
        held_out, taken = memory.reservoir(state.held_out, slot_key, batch._replace(mask=offered))
        received, full = gate.receive(state.gate, batch)
        return RouterState(received, held_out), batch.mask & ~taken, full

    def gather(scores: Array, experts: Stack, x: Array) -> tuple[combination.Evidence, Array, Array]:
        """Also the ELBOs, and the classes that the experts give alone."""
        elbos = affinity(model, experts, x)
        usable = jnp.isfinite(elbos).any(1, keepdims=True)
        rows = jnp.where(usable, experts.items.class_rows + 1e-3, 1e-30)
        shares = rows / rows.sum(0)
        mass = shares @ jax.nn.softmax(combination.DEFAULT_WEIGHTS[0] * scores).T
        opinions = consult(model, experts, x, (mass >= SHORTLIST * mass.max(0)) | (elbos == elbos.max(0)))
        relative = jnp.maximum(elbos - elbos.max(0), -1e4)
        balanced = combination.without_class_sizes(jnp.logaddexp(opinions, -10.0), experts.items.class_rows)
        by_experts = opinions[elbos.argmax(0), jnp.arange(len(x))].argmax(1)
        return combination.Evidence(scores, balanced, relative, jnp.log(shares)), elbos, by_experts

    @devices.jit_gathered
    def calibrate(scores: Array, counts: Array, experts: Stack, rows: Batch) -> Array:
        # Classes count alike, or the fit would undo the corrections for their sizes.
        held_out = (
            gather(scores, experts, rows.x)[0],
            rows.y,
            combination.balancing_importance(counts, rows.y, rows.mask),
        )
        return combination.favour_better_part(combination.fit_weights(*held_out), *held_out)

    def readout(state: RouterState, experts: Stack) -> Combination:
        solved, left_out = gate.solve(state.gate, state.held_out.rows)
        return Combination(solved, experts, calibrate(left_out, solved.solution.counts, experts, state.held_out.rows))

    def predict(combined: Combination, x: Array) -> Prediction:
        evidence, elbos, by_experts = gather(gate.scores(combined.gate, x), combined.experts, x)
        parts = {"gate": evidence.gate.argmax(1), "experts": by_experts}
        return Prediction(jnp.exp(combination.combine(combined.weights, evidence)), elbos.T, parts)

    return Router(init, watch, lambda state: state._replace(gate=gate.absorb(state.gate)), readout, predict)
