"""`mdl_mixture` as a learner: online scaling, then members of several families and time scales, then their mixing."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Abilities, Forecasting, Info, Learner, Legend, Prediction, State, no_growth
from oddl_jax.core.spec import Spec
from oddl_jax.kernels import devices, scaling, trees
from oddl_jax.methods.mdl import scaled
from oddl_jax.methods.mdl.scaled import ScaledState
from oddl_jax.methods.mdl_mixture.members import Context, Members

LEADING_SHARE = 0.97  # refitted members lead if their best code is at most this share of the others' best
Mixed = TypeVar("Mixed")


class Forecast(NamedTuple):
    """For one row."""

    answer: Array  # (C,) probabilities, or (3,) a number and its interval
    record: Array  # each member's prediction, on which it is scored when the label comes
    context: Context
    reused: tuple[Any, ...]


class Mixing(NamedTuple, Generic[Mixed]):
    """Its state has `members`, one state for each group, and their code `lengths` (discounts, members)."""

    groups: list[Members]
    init: Callable[[], Mixed]
    forecast: Callable[[Mixed, Array, Array], Forecast]  # from a standardised row, and the raw one
    learn: Callable[[Mixed, Forecast, Array, Array], Mixed]  # from a fresh forecast, the row's record, and its label
    bits: Callable[[Array, Array], Array]  # of a label, under a record
    history: tuple[str, ...]  # the state's fields that describe the latest rows, which a copy of a row must not move
    has_rare_class: Callable[[Mixed], bool] = lambda state: False  # on the host


def predict_members(groups: list[Members], states: tuple, context: Context) -> tuple[Array, tuple]:
    by_group = [group.predict(state, context) for group, state in zip(groups, states, strict=True)]
    outputs, reused = zip(*by_group, strict=True)
    return jnp.concatenate(outputs), reused


def teach_members(groups: list[Members], states: tuple, now: Forecast, y: Array) -> tuple:
    return tuple(
        group.learn(state, now.context, reused, y)
        for group, state, reused in zip(groups, states, now.reused, strict=True)
    )


def code_length_ensemble(mixing: Mixing, spec: Spec) -> Learner:
    """Its trace holds the number of the member with the shortest code."""

    def init(key: Array) -> State:
        return State(ScaledState(scaling.empty_moments(spec.without_inputs.size), mixing.init()))

    def forecast(live: ScaledState, row: Array) -> Forecast:
        raw = row.reshape(-1).astype(jnp.float32)
        return mixing.forecast(live.inner, scaled.standard_scores(live.moments, spec.features_of(raw[None])[0]), raw)

    def learn_row(live: ScaledState, now: Forecast, record: Array, row: Batch, copies: Array | None) -> ScaledState:
        def learn_copy(_: Array, inner: Any) -> Any:
            fresh = mixing.forecast(inner, now.context.x, now.context.raw)
            return with_history(mixing.learn(inner, fresh, record, row.y), inner)

        def learn(live: ScaledState) -> ScaledState:
            moments = scaling.follow_moments(live.moments, spec.features_of(now.context.raw[None]), jnp.ones(1, bool))
            inner = mixing.learn(live.inner, now, record, row.y)
            if copies is not None:
                inner = with_history(jax.lax.fori_loop(0, copies, learn_copy, live.inner), inner)
            return ScaledState(moments, inner)

        return devices.update_if(row.mask, learn, live)

    def with_history(inner: Any, source: Any) -> Any:
        return inner._replace(**{name: getattr(source, name) for name in mixing.history})

    def as_prediction(answers: Array, records: Array) -> Prediction:
        if spec.regression:
            return Prediction(answers[:, :0], numbers=answers, record=records)
        return Prediction(answers, record=records)

    def predict(live: ScaledState, x: Array) -> Prediction:
        if len(x) == 1:
            only = forecast(live, x[0])
            return as_prediction(only.answer[None], only.record[None])
        return as_prediction(*jax.lax.map(lambda row: forecast(live, row)[:2], x))

    def info(live: ScaledState, batch: Batch, records: Array) -> Info:
        bits = jax.vmap(mixing.bits)(records, batch.y).sum(where=batch.mask) / jnp.maximum(batch.mask.sum(), 1)
        signal = jnp.bool(False)
        for group, state in zip(mixing.groups, live.inner.members, strict=True):
            signal |= group.is_due(state) if group.is_due else False
        return Info(signal, {"loss": bits}, trace=jnp.stack([bits, live.inner.lengths[-1].argmin()]))

    def step_row(live: ScaledState, batch: Batch, records: Any, copies: Any) -> tuple[ScaledState, Info, Prediction]:
        now = forecast(live, batch.x[0])
        records = now.record[None] if records is None else records
        live = learn_row(live, now, *trees.take((records, batch, copies), 0))
        return live, info(live, batch, records), as_prediction(now.answer[None], now.record[None])

    def step_late(live: ScaledState, batch: Batch, records: Any, copies: Any) -> tuple[ScaledState, Info]:
        def one_row(live: ScaledState, of_row: tuple[Array, Batch, Any]) -> tuple[ScaledState, None]:
            return learn_row(live, forecast(live, of_row[1].x), *of_row), None

        live, _ = jax.lax.scan(one_row, live, (records, batch, copies))
        return live, info(live, batch, records)

    def step(live: ScaledState, batch: Batch) -> tuple[ScaledState, Info]:
        if len(batch.y) == 1:  # one forecast serves for predicting and for learning
            live, stepped, prediction = step_row(live, batch, None, None)
        else:
            prediction = predict(live, batch.x)
            live, stepped = step_late(live, batch, prediction.record, None)
        return live, stepped.answered(prediction)

    def grow(state: State) -> tuple[State, dict[str, Any]]:
        inner = state.live.inner
        lengths = np.asarray(inner.lengths)[-1]
        is_refitted = np.array([group.refit is not None for group in mixing.groups for _ in group.names])
        leads = bool(lengths[is_refitted].min() <= LEADING_SHARE * lengths[~is_refitted].min())
        members = list(inner.members)
        for index, group in enumerate(mixing.groups):
            if group.is_due and group.refit and group.is_due(jax.tree.map(np.asarray, members[index])):
                members[index] = group.refit(members[index], leads, mixing.has_rare_class(inner))
        return state._replace(live=state.live._replace(inner=inner._replace(members=tuple(members)))), {}

    def widen(live: ScaledState) -> ScaledState:
        states = zip(mixing.groups, live.inner.members, strict=True)
        members = tuple(group.widen(state) if group.widen else state for group, state in states)
        return live._replace(inner=live.inner._replace(members=members))

    return Learner(
        jax.jit(init),
        step,
        predict,
        grow=grow if any(group.refit for group in mixing.groups) else no_growth,
        legend=Legend(model_names=tuple(name for group in mixing.groups for name in group.names)),
        abilities=Abilities(forecasting=Forecasting(step_late, step_row)),
        widen=widen,
    )
