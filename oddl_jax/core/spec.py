"""What a learner may know about a stream before it starts."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

Spans = tuple[tuple[int, int], ...]
BUCKETS = 2**19  # a hashed n-gram is a number below this, and 0 is padding


def has_label(y: np.ndarray) -> np.ndarray:
    """A row without a label has the class number −1, or the number NaN."""
    return ~np.isnan(y) if y.dtype.kind == "f" else y >= 0


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a learner knows about a stream before it starts: the shape of a row, and the kind of label.

    Attributes:
      shape: the shape of one row. Images are uint8 (height, width, channels). Vectors are float32 (features,), with NaN
        for a missing value.
      num_classes: how many classes there is room for, which may be more than have been seen. It is 0 without labels,
        and in regression.
      pretrained: the start and stop of each span of a vector that holds a pretrained encoder's features, or without
        an encoder a sketch of a text's n-grams.
      regression: whether a label is a float32 number, and not a class.
      added: how many features at the end of a vector were appended after learning began, for new keys or categories.
      inputs: for a method that trains through its encoder, the span after each of `pretrained` that holds the text's
        tokens or the image's pixels. They are no features: see `without_inputs`.
      encoder: the pretrained network that those inputs are for, as `PretrainedBackbone` uses it.
      words: for a method that lists "stream.words" in its `uses`, the spans that hold each text column's hashed
        n-grams. They are no features either.
    """

    shape: tuple[int, ...]
    num_classes: int
    pretrained: Spans = ()
    regression: bool = False
    added: int = 0
    inputs: Spans = ()
    encoder: Any = dataclasses.field(default=None, repr=False)
    words: tuple[Spans, ...] = ()

    @property
    def without_inputs(self) -> "Spec":
        """The spec of the rows that `features_of` returns."""
        return dataclasses.replace(self._without(self.is_input), words=()) if self.inputs or self.words else self

    @property
    def without_tokens(self) -> "Spec":
        """The spec of rows without their `inputs`, but with their `words`."""
        return self._without(self.lies_in(self.inputs)) if self.inputs else self

    @property
    def is_input(self) -> np.ndarray:
        """(size,) bool, True for the values of a row that lie in `inputs` or in `words`."""
        return self.lies_in(self.inputs, *self.words)

    def lies_in(self, *spans: Spans) -> np.ndarray:
        """Marks places in a row.

        Args:
          *spans: such as `inputs`.

        Returns:
          (size,) bool, True for the values that lie in any of them.
        """
        mask = np.zeros(self.size, bool)
        for start, stop in itertools.chain(*spans):
            mask[start:stop] = True
        return mask

    def _without(self, is_dropped: np.ndarray) -> "Spec":
        places = np.append(0, np.cumsum(~is_dropped)).tolist()

        def moved(spans: Spans) -> Spans:
            return tuple((places[start], places[stop]) for start, stop in spans)

        spans = moved(self.pretrained)
        words = tuple(map(moved, self.words))
        return Spec((places[-1],), self.num_classes, spans, self.regression, self.added, words=words)

    def features_of(self, x: Any) -> Any:
        """Leaves the `inputs` and the `words` out of rows.

        Args:
          x: (N, *shape) rows.

        Returns:
          (N, *without_inputs.shape) their features.
        """
        return x[:, np.flatnonzero(~self.is_input)] if self.inputs or self.words else x

    @property
    def is_image(self) -> bool:
        """Whether rows are images, and not vectors."""
        return len(self.shape) == 3

    @property
    def is_colour(self) -> bool:
        """Whether rows are images of more than one channel."""
        return self.is_image and self.shape[-1] > 1

    @property
    def is_all_pretrained(self) -> bool:
        """Whether every feature comes from a pretrained encoder."""
        return sum(stop - start for start, stop in self.pretrained) == self.size

    @property
    def size(self) -> int:
        """The number of values in one row."""
        return math.prod(self.shape)

    @property
    def first_size(self) -> int:
        """The number of values that a row had when learning began."""
        return self.size - self.added

    @property
    def is_labelled(self) -> bool:
        """Whether the stream has labels, be they classes or numbers."""
        return self.regression or self.num_classes > 0

    @property
    def target_dtype(self) -> np.dtype:
        """The type of a label: int32, or float32 in regression."""
        return np.dtype(np.float32 if self.regression else np.int32)

    @property
    def dtype(self) -> np.dtype:
        """The type of a row's values: uint8 for images, and float32 for vectors."""
        return np.dtype(np.uint8 if self.is_image else np.float32)
