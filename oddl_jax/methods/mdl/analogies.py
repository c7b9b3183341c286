"""Sequences of letter-string analogies, solved by the same two algorithms as numeric streams."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax import forks
from oddl_jax.core.batch import Batch
from oddl_jax.errors import OddlError
from oddl_jax.methods.mdl import letter_rules
from oddl_jax.methods.mdl.active import active
from oddl_jax.methods.mdl.family import Family
from oddl_jax.methods.mdl.letter_rules import Rule
from oddl_jax.methods.mdl.passive import passive
from oddl_jax.settings.config import MdlSettings

LONGEST_WORD = 32
_WIDTH = 2 * LONGEST_WORD  # no rule more than doubles a word


class Solution(NamedTuple):
    """The result for one pair of `solve_analogies`.

    Attributes:
      answer: the word predicted before the true answer was shown.
      bits: K(X, Y | M), the code length of the pair under the model that predicted it.
      model: for "active", the number of the model in use. For "passive", how many steps back the previous model's
        predecessor lies.
    """

    answer: str
    bits: float
    model: int


def _to_array(value: Any) -> np.ndarray:
    if isinstance(value, str):
        return np.frombuffer(value.encode().ljust(_WIDTH, b"\0"), np.uint8)[None]
    return np.asarray(value, np.int32 if isinstance(value, Rule) else np.float32)


def _from_array(array: Any) -> Any:
    array = np.asarray(array)
    return array.tobytes().rstrip(b"\0").decode() if array.dtype == np.uint8 else Rule(*array.tolist())


def _lifted(function: Callable[..., Any], example: Any) -> Callable[..., Array]:
    """A plain Python function of rules and words as one of arrays. Its result is like `example`."""
    like = _to_array(example)

    def on_host(*arrays: Any) -> np.ndarray:
        return _to_array(function(*map(_from_array, arrays)))

    return lambda *arrays: jax.pure_callback(
        on_host, jax.ShapeDtypeStruct(like.shape, like.dtype), *arrays, vmap_method="sequential"
    )


def symbolic_family() -> Family:
    """One analogy at a time: x and y are words, as (1, 64) bytes."""
    return Family(
        empty=lambda: jnp.asarray(_to_array(Rule())),
        input_bits=lambda model, x, mask: _lifted(letter_rules.word_bits, 0.0)(model, x),
        label_bits=lambda model, batch: _lifted(letter_rules.answer_bits, 0.0)(model, batch.x, batch.y),
        transfer_bits=_lifted(letter_rules.transfer_bits, 0.0),
        fit=lambda model, batch: _lifted(letter_rules.fit, Rule())(model, batch.x, batch.y),
        adapt=lambda model, x, mask: _lifted(letter_rules.adapt, Rule())(model, x),
        predict=_lifted(letter_rules.apply, ""),
        probabilities=lambda model, x: jnp.zeros((len(x), 0)),  # a word is no class
    )


def solve_analogies(
    pairs: Iterable[tuple[str, str]], algorithm: str = "passive", association: str = "window"
) -> list[Solution]:
    """Solves a sequence of letter-string analogies, such as "abc is to abd as ijk is to what?".

    It answers each word from the pairs before it, and then learns the true answer, by minimum description length
    (section IV-A of Murena et al. 2017).

    Args:
      pairs: (word, answer) pairs, in order. A word has at most 32 letters, from a to z.
      algorithm: "passive" adapts the model at every step. "active" keeps a memory of models, and switches between them.
      association: which earlier models a new one may derive from, the paper's Δ: "none", "all", "window" or "adaptive".

    Returns:
      A named tuple for each pair, with the predicted `answer`, the pair's code length in `bits`, and a `model` number.

    Examples:
      >>> solve_analogies([("abc", "abd"), ("ijk", "ijl")])[-1].answer
      'ijl'
    """
    if algorithm not in ("passive", "active"):
        raise OddlError(f"algorithm must be passive or active, not {algorithm!r}")
    forks.check()
    build = passive if algorithm == "passive" else active
    learner = build(symbolic_family(), MdlSettings(association=association, patience=1))
    live = learner.init(jax.random.PRNGKey(0)).live
    step = jax.jit(learner.step)
    solutions = []
    for pair in pairs:
        if not all(re.fullmatch(f"[a-z]{{0,{LONGEST_WORD}}}", word) for word in pair):
            raise OddlError(f"{pair!r}: words must be at most {LONGEST_WORD} letters from a to z")
        word, answer = (jnp.asarray(_to_array(text)) for text in pair)
        live, info = step(live, Batch(word, answer, jnp.ones(1, bool)))
        bits, model = info.trace
        solutions.append(Solution(_from_array(info.prediction), float(bits), int(model)))
    return solutions
