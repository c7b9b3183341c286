"""Batches, which are all that a learner sees of a stream. They carry no task ids or boundaries."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from oddl_jax.core.spec import has_label
from oddl_jax.errors import OddlError
from oddl_jax.kernels.chunks import padded

SHORT = 256


class Batch(NamedTuple):
    """B consecutive rows of a stream, as a learner receives them.

    Attributes:
      x: (B, *spec.shape) inputs.
      y: (B,) int32 class numbers, or float32 targets in regression. They are zeros on a stream without labels.
      mask: (B,) bool. True for the rows to learn, and False for padding and for rows whose label is missing.
    """

    x: Array
    y: Array
    mask: Array


class WeightedRows(NamedTuple):
    """N labelled rows with weights, as the members of an ensemble receive them.

    Attributes:
      x: (N, *spec.shape) inputs.
      y: (N,) class numbers.
      weights: (N,) how many rows each counts as.
    """

    x: Any
    y: Any
    weights: Any

    # The rest is for the package's own interfaces.

    def take(self, places: Any) -> "WeightedRows":
        return WeightedRows._make(column[places] for column in self)

    def join(self, other: "WeightedRows") -> "WeightedRows":
        return WeightedRows._make(map(np.concatenate, zip(self, other, strict=True)))

    def by_class(self, classes: int) -> np.ndarray:
        """(classes,) the total weight of each."""
        return np.bincount(self.y, self.weights, classes)

    def have_others(self, counts: np.ndarray) -> np.ndarray:
        """(N,) whether each row's class has more than its weight. Nothing could have predicted a class's only row."""
        return counts[self.y] > 1.0001 * self.weights

    def in_blocks(self, length: int) -> list["WeightedRows"]:
        return [self.take(slice(start, start + length)) for start in range(0, len(self.y), length)]

    def in_chunks(self, length: int) -> list["WeightedRows"]:
        """`in_blocks`, with the last padded to `length` by rows of weight zero."""
        return [WeightedRows._make(padded(column, length) for column in block) for block in self.in_blocks(length)]


def join_batches(*batches: Batch) -> Batch:
    """Concatenates batches, such as the new rows and the replayed ones.

    Args:
      *batches: one or more batches whose rows have the same shape.

    Returns:
      One batch with the rows of each, in the order given.
    """
    return jax.tree.map(lambda *columns: jnp.concatenate(columns), *batches)


def make_batches(
    x: ArrayLike, y: ArrayLike, batch_size: int, count: int | None = None, *, regression: bool = False
) -> Batch:
    """Cuts N rows into T batches, stacked on a leading axis for `scan_learner`.

    Args:
      x: (N, *spec.shape) inputs, of the type `spec.dtype`.
      y: (N,) class numbers. A row whose number is −1 has no label, and is masked out.
      batch_size: B, the number of rows in a batch.
      count: T, which must leave room for every row. By default it is the fewest batches that do.
      regression: whether `y` holds numeric targets instead, with NaN for a missing label.

    Returns:
      A `Batch` of NumPy arrays of shapes (T, B, ...). Padding is zero, and masked out.

    Examples:
      >>> import numpy as np
      >>> batches = make_batches(np.ones((5, 3), np.float32), [0, 1, -1, 1, 0], batch_size=2)
      >>> batches.x.shape
      (3, 2, 3)
      >>> batches.mask.tolist()
      [[True, True], [False, True], [True, False]]
    """
    x = np.asarray(x)
    y = np.asarray(y, np.float32 if regression else np.int32)
    if y.shape != x.shape[:1]:
        raise OddlError(f"{len(x)} rows need labels of that shape, not {y.shape}")
    steps = -(-len(y) // batch_size) if count is None else count
    if steps * batch_size < len(y):
        raise OddlError(f"{len(y)} rows do not fit in {steps} batches of {batch_size}")

    def cut(column: np.ndarray) -> np.ndarray:
        # `padded` may return the caller's own array, which the caller is free to reuse.
        copied = np.zeros((steps * batch_size, *column.shape[1:]), column.dtype)
        copied[: len(column)] = column
        return copied.reshape(steps, batch_size, *column.shape[1:])

    return Batch._make([cut(x), cut(np.where(has_label(y), y, 0)), cut(has_label(y))])
