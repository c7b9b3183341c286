"""The gate as a learner."""

from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.members.combined import combined
from oddl_jax.members.ensemble import SAMPLE_ROWS
from oddl_jax.members.gate import gate_member
from oddl_jax.settings.config import Config


def build(config: Config, spec: Spec) -> Learner:
    # With one member and classes that count equally, no fit could change a label. So no rows are kept for one.
    sample_rows = 0 if config.stream.class_weight == "balanced" else SAMPLE_ROWS
    return combined(config, spec, [gate_member(config, spec)], sample_rows)
