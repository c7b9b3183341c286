"""Packing texts into batches of a few shapes. Each shape must be compiled, and padding is wasted work."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

SHARED_LENGTH = 64  # texts up to this long share sequences of this length
# Vectorised sums add every eighth value. A text that starts at a multiple of eight is thus rounded alike in any batch.
ALIGNMENT = 8


class Packing(NamedTuple):
    """One batch."""

    texts: list[int]  # their numbers
    starts: list[int]  # of each, counting through the sequences
    shape: tuple[int, int]  # sequences, and their tokens
    room: int  # the most texts that a batch of this shape can have


def sequence_length(tokens: int, most: int) -> int:
    """For a text of that many tokens. Longer ones get the next of 96, 128, 192, 256, ..., or the model's `most`."""
    if tokens <= SHARED_LENGTH:
        return SHARED_LENGTH
    power = 1 << (tokens - 1).bit_length()
    between = power * 3 // 4
    return min(between if tokens <= between else power, most)


def pack(lengths: Sequence[int], most: int, batch_tokens: int) -> Iterator[Packing]:
    """A text's own length decides the shape of its batch, so other texts change its features by rounding at most."""
    by_length: dict[int, list[int]] = {}
    for text, tokens in enumerate(lengths):
        by_length.setdefault(sequence_length(tokens, most), []).append(text)
    for length, texts in by_length.items():
        is_shared = length == SHARED_LENGTH
        sequences = _shared(texts, lengths) if is_shared else [{text: 0} for text in texts]
        count = max(batch_tokens // length, 1)
        room = count * length // ALIGNMENT if is_shared else count
        for first in range(0, len(sequences), count):
            batch = enumerate(sequences[first : first + count])
            starts = {text: index * length + start for index, sequence in batch for text, start in sequence.items()}
            yield Packing(list(starts), list(starts.values()), (count, length), room)


def _shared(texts: list[int], lengths: Sequence[int]) -> list[dict[int, int]]:
    """Sequences, as the start of each text in them. The longest text goes first, into the fullest that has room."""
    sequences: list[dict[int, int]] = []
    by_space: dict[int, list[dict[int, int]]] = {space: [] for space in range(0, SHARED_LENGTH + 1, ALIGNMENT)}
    for text in sorted(texts, key=lengths.__getitem__, reverse=True):
        needed = -(-max(lengths[text], 1) // ALIGNMENT) * ALIGNMENT
        if not by_space[SHARED_LENGTH]:
            sequences.append({})
            by_space[SHARED_LENGTH].append(sequences[-1])
        space = next(space for space, having in by_space.items() if having and space >= needed)
        sequence = by_space[space].pop()
        sequence[text] = SHARED_LENGTH - space
        by_space[space - needed].append(sequence)
    return [sequence for sequence in sequences if sequence]
