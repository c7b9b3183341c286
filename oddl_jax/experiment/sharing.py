"""The work that a run shares among its workers: encoding rows, and learning shards of the stream."""

import collections
import functools
import io
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from oddl_jax.data.stream import Rows
from oddl_jax.encoders.encoder import Computed, Encoder
from oddl_jax.experiment.workers import Workers
from oddl_jax.model import merging
from oddl_jax.model.model import Model
from oddl_jax.model.trainer import Progress, Trainer

FIRST_ROWS = 2000  # the run learns these itself, so that all shards start from the features that they determine
MOST_SHARD_ROWS = 20_000
MOST_SHARD_VALUES = 2**24
MOST_ENCODED_AT_ONCE = 512  # by one task
MOST_IMAGES_AT_ONCE = 32


# A worker loads its encoder once. The bytes come from the run's own process, never from a file.
_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


class _SentFile(io.BytesIO):
    def __str__(self) -> str:
        return self.name


def _portable(row: Any) -> Any:
    """A worker may be on a machine that lacks the file."""
    if not isinstance(row, Path):
        return row
    file = _SentFile(row.read_bytes())
    file.name = str(row)
    return file


def _encode(encoder: bytes, rows: list[Any], places: np.ndarray) -> list[Computed]:
    batches = _unpickled(encoder).compute(rows)
    return [batch._replace(positions=places[batch.positions].tolist()) for batch in batches]


def encoding_on(workers: Workers, encoder: Encoder) -> Encoder:
    """The encoder with its network on the workers. Its cache stays here, so no row is encoded twice."""

    def compute(rows: list[Any]) -> Iterator[Computed]:
        from ray import cloudpickle

        pickled = cloudpickle.dumps(encoder)
        most_rows = MOST_IMAGES_AT_ONCE if encoder.kind == "image" else MOST_ENCODED_AT_ONCE
        tasks = workers.count * -(-len(rows) // (workers.count * most_rows))
        # Dealt out by length, so that the workers finish together.
        order = np.argsort([len(row) if isinstance(row, str) else 0 for row in rows], kind="stable")
        shares = (order[task::tasks] for task in range(min(tasks, len(rows))))
        sent = ((pickled, [_portable(rows[place]) for place in share], share) for share in shares)
        for batches in workers.map(_encode, sent):
            yield from batches

    return encoder.variant(compute=compute)


def _learn(trainer: Trainer, x: np.ndarray, y: np.ndarray) -> Trainer:
    collections.deque(trainer.learn(x, y), maxlen=0)
    return trainer


def shard_ends(trainer: Trainer, offset: int, length: int, workers: int) -> list[int]:
    """The offsets at which the shards end. The first has the rows that the run must learn itself, if any."""
    first = min(offset + max(FIRST_ROWS - trainer.learned, 0), length)
    most_rows = max(min(MOST_SHARD_ROWS, MOST_SHARD_VALUES // trainer.spec.size), 1)
    shards = workers * -(-(length - first) // (workers * most_rows))
    return np.linspace(first, length, shards + 1, dtype=int).tolist()


def _joined(chunks: Iterator[Rows], offset: int, ends: list[int]) -> Iterator[Rows]:
    """Chunks that are cut at the `ends`, joined into the shards between them."""
    pieces = []
    for x, y in chunks:
        pieces.append((x, y))
        offset += len(y)
        if offset in ends:
            yield np.concatenate([x for x, _ in pieces]), np.concatenate([y for _, y in pieces])
            pieces = []


def learn_in_shards(
    model: Model, chunks: Iterator[Rows], offset: int, ends: list[int], workers: Workers, say: Callable[[str], None]
) -> Iterator[Iterator[Progress]]:
    """For each shard in turn, what `model.learn_rows` would give. Each must be exhausted before the next is drawn."""
    shards = _joined(chunks, offset, ends)
    while model.trainer.samples_seen < FIRST_ROWS and (shard := next(shards, None)):
        yield model.learn_rows(*shard)
    sent: collections.deque = collections.deque()

    def tasks() -> Iterator[tuple]:
        for x, y in shards:
            origins = model.origins.after(x, y)
            sent.append((x, y, origins))
            yield merging.empty_shard(model), origins.centre(x), y

    for trainer in workers.map(_learn, tasks()):
        x, y, origins = sent.popleft()
        steps = merging.add_shard(model, trainer, origins, x, y)
        if steps is None:
            say(f"{len(y):,} rows change the scaling of the columns, so they are learned without the workers")
        yield steps or model.learn_rows(x, y)
