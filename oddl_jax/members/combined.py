"""From a list of members to a learner."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch, WeightedRows
from oddl_jax.core.learner import Abilities, Info, Learner, State
from oddl_jax.core.protocols import Combining, Updating
from oddl_jax.core.spec import Spec
from oddl_jax.members.contract import Member
from oddl_jax.members.editing import Editor
from oddl_jax.members.ensemble import SAMPLE_ROWS, Ensemble, EnsembleState, in_use, usual_novelty, weights_of
from oddl_jax.members.fingerprints import fingerprints_of
from oddl_jax.members.intake import IntakeState
from oddl_jax.settings.config import Config


def combined(config: Config, spec: Spec, members: Sequence[Member], sample_rows: int = SAMPLE_ROWS) -> Learner:
    """Joins members into one learner, which weights them by the code length of held-out labels.

    A member that does not shorten the code gets no weight, and is not evaluated for a model's predictions. The learner
    can merge and forget if every member that learns has `editing`. It is updated after a few rows, and not solved
    again, if every member has `update`.

    Args:
      config: gives the batch size, `stream.class_weight`, and the settings in `gate` that say how vectors are scaled.
      spec: the shape of a row, and the number of classes.
      members: one or more. Their names must differ.
      sample_rows: how many rows of the stream are kept to fit the weights. More are kept if vectors may be rescaled.

    Returns:
      The learner. Its predictions have each member's classes as their `parts`.

    Examples:
      >>> from oddl_jax import get_config, parts
      >>> config, spec = get_config("custom"), parts.Spec((2,), num_classes=4)
      >>> learner = combined(config, spec, [parts.gate_member(config, spec), parts.density_member(spec)])
    """
    ensemble = Ensemble(config, spec, members, sample_rows)
    editor = Editor(ensemble) if all(member.editing or not member.learn for member in ensemble.members) else None
    no_rows = WeightedRows(np.zeros((0, *spec.shape), spec.dtype), np.zeros(0), np.zeros(0))

    def step(live: EnsembleState, batch: Batch, weights: Array | None = None) -> tuple[EnsembleState, Info]:
        live, is_full = ensemble.receive(live, batch, weights)
        return live, Info(is_full, {})

    def stepped(live: EnsembleState) -> EnsembleState:
        waiting = IntakeState._make(part if part is live.intake.waiting else None for part in live.intake)
        return EnsembleState._make([waiting, None])

    def widen(live: EnsembleState) -> EnsembleState:
        """A column that proves to be text brings members with it."""
        key = live.intake.key
        new = {member.name: member.init(key) for member in ensemble.members if member.name not in live.members}
        return live._replace(members=live.members | new)

    updating = Updating(stepped, ensemble.update) if all(member.update for member in ensemble.members) else None
    return Learner(
        init=jax.jit(lambda key: State(ensemble.init(key), cache=fingerprints_of(no_rows, spec) if editor else ())),
        step=step,
        predict=ensemble.predict,
        readout=lambda state: ensemble.solve(state.live, learned=editor.learned(state) if editor else None),
        grow=lambda state: (editor.absorb(state) if editor else State(ensemble.absorb(state.live)), {}),
        usual_novelty=usual_novelty,
        widen=widen,
        weighted_step=step,
        abilities=Abilities(editing=editor, updating=updating, combining=Combining(weights_of, in_use)),
    )
