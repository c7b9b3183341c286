"""A learner's state in the shapes for more classes or more features."""

from typing import Any

import jax
import numpy as np

from oddl_jax.core.learner import Learner, State
from oddl_jax.errors import OddlError
from oddl_jax.kernels import trees


def room_for(classes: int) -> int:
    """Class capacity grows fourfold, so that new classes cause few recompiles. From 64 on, where spare room is costly,
    it doubles."""
    capacity = 4
    while capacity < classes:
        capacity *= 4 if capacity < 64 else 2
    return capacity


def template(learner: Learner, frozen: int) -> State:
    """The structure of a state with that many frozen entries. The cache's shapes are an empty state's."""
    state = jax.eval_shape(learner.init, jax.random.PRNGKey(0))
    if not frozen:
        return state
    if learner.freeze is None:
        raise OddlError("a learner whose `grow` adds frozen entries needs `freeze`, an example of one")
    return state._replace(frozen=(jax.eval_shape(learner.freeze, state.live),) * frozen)


def extended(tree: Any, like: Any) -> Any:
    """`tree` in the shapes of `like`. The new places take its values, or zeros if it has only shapes.

    It takes the structure of `like` too: that of a `TrainState` holds its functions, which belong to one learner.
    """
    wide_leaves, structure = jax.tree.flatten(like)
    if len(wide_leaves) != len(jax.tree.leaves(tree)):
        raise OddlError("a learner's state must keep its structure when classes or features are added")
    leaves = []
    for leaf, wide in zip(jax.tree.leaves(tree), wide_leaves, strict=True):
        array = trees.to_host(leaf)
        if np.shape(leaf) != wide.shape:
            room = np.zeros(wide.shape, wide.dtype) if isinstance(wide, jax.ShapeDtypeStruct) else np.array(wide)
            room[tuple(map(slice, array.shape))] = array
            array = room
        leaves.append(trees.to_device(array, wide))
    return jax.tree.unflatten(structure, leaves)


def resized(state: State, learner: Learner, fresh: State | None) -> State:
    """`state` for a larger `learner`. New classes get zeros, and new features the values of a `fresh` state."""
    wide = template(learner, len(state.frozen))
    live = learner.widen(jax.device_get(state.live)) if fresh and learner.widen else state.live
    return State(extended(live, (fresh or wide).live), extended(state.frozen, wide.frozen), trees.rebuilt(state.cache))
