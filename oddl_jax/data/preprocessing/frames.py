"""Other libraries' frames, series and sparse matrices, as those of pandas and NumPy."""

from collections.abc import Set
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from oddl_jax.data.preprocessing.arrays import MOST_FEATURES
from oddl_jax.data.preprocessing.labels import ONE_LABEL, SEVERAL
from oddl_jax.errors import OddlError


def as_rows(x: Any) -> Any:
    """A lazy frame is collected. What is no frame, series or sparse matrix stays as it is."""
    if scipy.sparse.issparse(x):
        if x.shape[-1] > MOST_FEATURES and x.ndim > 1:
            raise OddlError(f"X: {x.shape[-1]:,} features, and the limit is {MOST_FEATURES:,}")
        return x.toarray()
    if isinstance(x, np.ndarray | list | pd.DataFrame | pd.Series):
        return x
    if isinstance(x, pa.RecordBatch | pa.RecordBatchReader | pa.Array):  # narwhals takes only their chunked forms
        x = pa.chunked_array(x) if isinstance(x, pa.Array) else pa.table(x)
    wrapped = narwhals.from_native(x, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, narwhals.Series):
        return _as_pandas(wrapped.to_frame()).iloc[:, 0]
    return _as_pandas(wrapped) if isinstance(wrapped, narwhals.DataFrame) else x


def _is_lost_in_arrow(column: Any) -> bool:
    """Arrow has no integers of 128 bits, and it turns integers beside a null into floats, which round long ones."""
    if column.dtype in (narwhals.Int128, narwhals.UInt128):
        return True
    has_gaps = column.dtype.is_integer() and 0 < column.null_count() < len(column)
    return has_gaps and max(-column.min(), column.max()) > 2**53


def _as_pandas(table: narwhals.DataFrame) -> pd.DataFrame:
    exact = [column for column in table.iter_columns() if _is_lost_in_arrow(column)]
    frame = table.with_columns(narwhals.lit(0).alias(each.name) for each in exact).to_arrow().to_pandas()
    for column in exact:
        frame[column.name] = pd.array(column.to_list())
    return frame


def as_column(values: Any) -> Any:
    """`as_rows`, and a table of one column as that column."""
    values = as_rows(values)
    return values.iloc[:, 0] if isinstance(values, pd.DataFrame) and values.shape[1] == 1 else values


def as_labels(y: Any) -> np.ndarray:
    """(N,) objects, from a sequence of labels or one column of them."""
    if len(shape := getattr(y, "shape", ())) > 1 and shape[1:] != (1,):
        raise OddlError(f"y has the shape {shape}. {ONE_LABEL}")
    y = as_column(y)
    if hasattr(y, "__array__") and not isinstance(y, pd.Series):
        y = np.asarray(y).tolist()
    if isinstance(y, str) or not hasattr(y, "__iter__"):
        raise OddlError(f"y should be a 1d array with a label for each row, not {y!r:.60}")
    labels = np.fromiter(y, object)
    is_mixed = pd.api.types.infer_dtype(labels).startswith(("mixed", "unknown"))
    for row in np.flatnonzero([isinstance(label, SEVERAL) for label in labels] if is_mixed else []):
        if len(labels[row]) != 1 or isinstance(labels[row], Set):
            raise OddlError(f"y, row {row}: {labels[row]!r:.60} is not one label. {ONE_LABEL}")
        (labels[row],) = labels[row]
    return labels
