"""Detects a change point in a sequence of rows, block by block: where a separate description saves bits."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oddl_jax.changes.evidence import BLOCK_ROWS, Sums, block_sums, follow_overdispersion, savings
from oddl_jax.changes.statistics import PER_FEATURE, Scale, factors, scale_of

CHANGE_BITS = 11.0  # the code length of declaring a change, beside that of naming its statistic and its window
WINDOWS = (1, 2, 3, 4, 6, 10, 20)  # blocks
SETTLING_BLOCKS = 4
RECOGNISING_BLOCKS = 10
FADING = 0.98  # a block
CONCEPTS_KEPT = 8
LIKENESS_BITS = 3.0
FEATURES_NAMED = 5
FEATURES_AT_ONCE = 160  # times blocks. More would not fit a processor's cache
LEAST_FEATURE_BITS = 6.0
_IN_WINDOW = (np.arange(WINDOWS[-1]) < np.array(WINDOWS)[:, None]).astype(float)


class Concept(NamedTuple):
    """The rows between two changes."""

    first_row: np.ndarray
    scale: Scale
    sums: np.ndarray  # (6, S)


class Change(NamedTuple):
    features: list[int]  # those that moved most, the most first
    bits: float


class Return(NamedTuple):
    """The rows since the last change are like those from this row on."""

    first_row: int


class History(NamedTuple):
    """These fields of a `Watcher` after each of several blocks, on a leading axis."""

    recent: np.ndarray
    older: np.ndarray
    overdispersion: np.ndarray


class Evidence(NamedTuple):
    """Bits, with leading axes of blocks and windows."""

    inputs: np.ndarray  # (..., features)
    rule: np.ndarray  # (..., features + 1): by feature, and last of the label alone
    loss: np.ndarray  # (...)


@dataclasses.dataclass
class Watcher:
    """Its rows are those of `statistics.factors`. With labels it reports changes of rule, and else of inputs."""

    features: int
    first_row: int = 0
    opening: np.ndarray | None = None  # the first rows after a change, until they have been compared with the concepts
    scale: Scale | None = None
    recent: np.ndarray | None = None  # (blocks, 6, S) `Sums`, the latest first; zeros where there is none
    older: np.ndarray | None = None  # (6, S), fading
    overdispersion: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(1))  # kept across changes
    concepts: list[Concept] = dataclasses.field(default_factory=list)

    def to_arrays(self) -> dict[str, Any]:
        """Its fields, with the concepts' stacked. Some may be None or empty."""
        concepts = {f"concept_{name}": [getattr(each, name) for each in self.concepts] for name in Concept._fields}
        return {name: value for name, value in vars(self).items() if name not in ("features", "concepts")} | concepts

    @classmethod
    def from_arrays(cls, features: int, first_row: int, arrays: dict[str, Any]) -> Self:
        """The inverse of `to_arrays`, from those that were not empty."""
        stacked = zip(*(arrays.get(f"concept_{name}", ()) for name in Concept._fields), strict=True)
        concepts = [Concept(began, Scale(*scale), sums) for began, scale, sums in stacked]
        scale = Scale(*arrays["scale"]) if "scale" in arrays else None
        plain = {name: arrays[name] for name in ("opening", "recent", "older", "overdispersion") if name in arrays}
        return cls(features, int(arrays.get("first_row", first_row)), scale=scale, concepts=concepts, **plain)

    def watch(self, blocks: np.ndarray, rows: np.ndarray) -> tuple[int, Change | Return | None]:
        """Takes the first few of blocks (B, N, K), whose last rows have the numbers `rows` (B,).

        Returns how many it took, and what it found in the last of those.
        """
        if self.scale is None:
            self.opening = np.concatenate([blocks[0]] if self.opening is None else [self.opening, blocks[0]])
            if len(self.opening) == SETTLING_BLOCKS * BLOCK_ROWS:
                self.scale = scale_of(self.opening)
                self._keep(self._history(self.opening.reshape(SETTLING_BLOCKS, BLOCK_ROWS, -1)), -1)
            return 1, None
        blocks = blocks[: max(FEATURES_AT_ONCE // self.features, 1)]
        if self.opening is not None:
            blocks = blocks[: RECOGNISING_BLOCKS - len(self.opening) // BLOCK_ROWS]
        taken, change = self._look_for_change(blocks, rows)
        if self.opening is not None:
            self.opening = np.concatenate([self.opening, *blocks])
        return taken, change or self._look_for_return()

    def _look_for_change(self, blocks: np.ndarray, rows: np.ndarray) -> tuple[int, Change | None]:
        """All blocks are tested at once, which is far quicker. Those after a change are left for the next call."""
        history = self._history(blocks)
        windows = (_IN_WINDOW @ history.recent.reshape(len(blocks), WINDOWS[-1], -1)).reshape(
            len(blocks), len(WINDOWS), *history.older.shape[1:]
        )
        references = history.older[:, None] + windows[:, -1:] - windows
        for block, window in zip(*np.nonzero(references[:, :, 0, 0] < SETTLING_BLOCKS - 0.5), strict=True):
            # Too few rows lie before that window, so the shortest is tested again in its place.
            references[block, window] = references[block, 0]
            windows[block, window] = windows[block, 0]
        evidence = self._evidence(references, windows, history.overdispersion[:, None])

        input_bits = evidence.inputs.max(-1)
        bits = input_bits
        if has_labels := blocks.shape[-1] > self.features:
            # An input shift also moves the products with the label, so those are then no evidence about the rule.
            are_inputs_still = input_bits.max(1, keepdims=True) < self._threshold() - CHANGE_BITS / 2
            bits = np.maximum(evidence.rule.max(-1) * are_inputs_still, evidence.loss)
        has_changed = np.maximum(bits, input_bits).max(1) >= self._threshold()
        last = int(has_changed.argmax()) if has_changed.any() else len(blocks) - 1
        self._keep(history, last)
        if not has_changed[last]:
            return last + 1, None
        is_reported = bits[last].max() >= self._threshold()
        place = last, int((bits if is_reported else input_bits)[last].argmax())
        self._start_afresh(references[place].copy(), int(rows[last]))
        by_feature = evidence.rule[place][:-1] if has_labels else evidence.inputs[place]
        return last + 1, Change(most_moved(by_feature), float(bits[place])) if is_reported else None

    def _threshold(self) -> float:
        return CHANGE_BITS + math.log2(PER_FEATURE * self.features * len(WINDOWS))

    def _history(self, blocks: np.ndarray) -> History:
        assert self.scale is not None
        previous_mean = None if self.recent is None else Sums(*self.recent[0]).mean
        sums = block_sums(*factors(blocks, self.scale, self.features), previous_mean)
        recent = np.zeros((WINDOWS[-1], *sums.shape[1:])) if self.recent is None else self.recent
        latest_first = np.concatenate([sums[::-1], recent])
        # After each block, and before the first.
        recents = np.moveaxis(sliding_window_view(latest_first, WINDOWS[-1], 0), -1, 1)[::-1]
        olders = np.empty_like(sums)
        older = 0.0 if self.older is None else self.older
        for block, leaving in enumerate(recents[:-1, -1]):
            olders[block] = older = FADING * older + leaving
        previous = Sums(*recents[:-1, 0].swapaxes(0, 1))
        overdispersion = follow_overdispersion(self.overdispersion, Sums(*sums.swapaxes(0, 1)), previous)
        return History(recents[1:], olders, overdispersion)

    def _keep(self, history: History, block: int) -> None:
        self.recent, self.older, self.overdispersion = (part[block].copy() for part in history)

    def _evidence(self, references: np.ndarray, windows: np.ndarray, overdispersion: np.ndarray) -> Evidence:
        """From (..., 6, S) sums."""
        leading = windows.shape[:-2]
        columns = PER_FEATURE * self.features + 2
        loss = columns - 1
        # With few classes the last of the label's columns are always zero, and so are their products.
        squares = Sums(*np.moveaxis(references, -2, 0)).square + Sums(*np.moveaxis(windows, -2, 0)).square
        used = (np.flatnonzero(squares.reshape(-1, squares.shape[-1]).any(0))[-1] // columns + 1) * columns
        reference, window = (Sums(*np.moveaxis(sums[..., :used], -2, 0).copy()) for sums in (references, windows))
        is_loss = np.arange(used) % columns == loss
        bits = savings(reference, window, overdispersion[..., :used], is_loss).reshape(*leading, -1, columns)
        by_feature = bits[..., :-2].reshape(*leading, -1, PER_FEATURE, self.features).max(-2)
        with_label = np.concatenate([by_feature, bits[..., -2:-1]], -1)[..., 1:, :].max(-2, initial=0)
        # One statistic of its own is cheaper to name than one of a feature's.
        naming_bits = math.log2(PER_FEATURE * self.features)
        with_label[..., -1] += naming_bits
        loss_rose = (window.mean * reference.blocks)[..., loss] > (reference.mean * window.blocks)[..., loss]
        loss_bits = (bits[..., 0, -1] + naming_bits) * loss_rose
        return Evidence(by_feature[..., 0, :], with_label, loss_bits)

    def _start_afresh(self, sums: np.ndarray, row: int) -> None:
        assert self.scale is not None
        self.concepts = [*self.concepts[1 - CONCEPTS_KEPT :], Concept(np.array(self.first_row), self.scale, sums)]
        self.first_row = row
        self.opening = self.scale = self.recent = self.older = None

    def _look_for_return(self) -> Return | None:
        """An earlier concept that describes the new rows well, if the one just left does not."""
        if self.opening is None or len(self.opening) < RECOGNISING_BLOCKS * BLOCK_ROWS:
            return None
        blocks = self.opening.reshape(RECOGNISING_BLOCKS, BLOCK_ROWS, -1)
        self.opening = None
        if len(self.concepts) < 2:
            return None
        *earlier, latest = (self._difference(concept, blocks) for concept in self.concepts)
        limit = math.log2(PER_FEATURE * self.features) + LIKENESS_BITS
        if min(earlier) > limit or latest < self._threshold():
            return None
        return Return(int(self.concepts[int(np.argmin(earlier))].first_row))

    def _difference(self, concept: Concept, blocks: np.ndarray) -> float:
        sums = block_sums(*factors(blocks, concept.scale, self.features), None)
        evidence = self._evidence(concept.sums, sums.sum(0), self.overdispersion)
        # A learner soon does as well on a concept that it knows. On one that is only similar, it does not.
        of_later_half = self._evidence(concept.sums, sums[len(sums) // 2 :].sum(0), self.overdispersion)
        return float(max(evidence.inputs.max(), evidence.rule.max(), of_later_half.loss.max()))


def most_moved(bits: np.ndarray) -> list[int]:
    least = max(LEAST_FEATURE_BITS, bits.max() / 4)
    return [feature for feature in np.argsort(-bits, kind="stable")[:FEATURES_NAMED].tolist() if bits[feature] >= least]
