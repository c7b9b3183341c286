"""Tables, whether files, frames, dicts or arrays: source -> chunks -> columns -> a learner's rows."""

from oddl_jax.data.tables.encoder import feature_names
from oddl_jax.data.tables.files import is_table
from oddl_jax.data.tables.streams import open_table, with_test_table
from oddl_jax.data.tables.table import Table

__all__ = ["Table", "feature_names", "is_table", "open_table", "with_test_table"]
