"""What a learner may know about a stream before it starts."""

import dataclasses
import math

import numpy as np

Spans = tuple[tuple[int, int], ...]


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shape of one row, and how many class numbers there is room for (0 without labels).

    Images are uint8 (height, width, channels). Vectors are float32 (features,), where NaN is missing.
    `pretrained` gives the start and stop of each stretch of a vector that holds a pretrained encoder's features.
    """

    shape: tuple[int, ...]
    num_classes: int
    pretrained: Spans = ()

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_colour(self) -> bool:
        return self.is_image and self.shape[-1] > 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.is_image else np.float32)
