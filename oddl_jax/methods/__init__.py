"""The built-in methods. Each file registers its own, as a user's file does.

A factory imports its learner when it is called, so that listing the methods does not import JAX.
"""

# In the order of `--help`.
from oddl_jax.methods import oddl, oddl_plus, ridge, replay, mdl, mdl_mixture  # noqa: F401, I001
