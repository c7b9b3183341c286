"""Columns for rows that arrive a few at a time, and cannot be read ahead."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oddl_jax.data.tables import cells, layout, samples
from oddl_jax.data.tables.chunks import Chunk, from_record, take_rows
from oddl_jax.data.tables.encoder import RowEncoder, width_of
from oddl_jax.settings import StreamSettings

if TYPE_CHECKING:
    from oddl_jax.encoders.choice import EncoderChoice

KEPT_ROWS = 2000
REVIEW_ROWS = (60, 250, 1000, KEPT_ROWS)  # guesses are made afresh on reaching each of these
MOST_WIDENINGS = 3  # for new columns. The last makes room for all that follow


@dataclasses.dataclass
class RecentRows:
    """The last rows learned, from which the columns can be guessed again and a model relearned."""

    _kept: collections.deque[tuple[Chunk | list[dict], Sequence[Any]]] = dataclasses.field(
        default_factory=collections.deque
    )
    kept: int = 0
    seen: int = 0
    widenings: int = 0

    def add(self, chunk: Chunk | list[dict], labels: Sequence[Any]) -> None:
        self.seen += len(labels)
        if isinstance(chunk, Chunk) and len(chunk) > KEPT_ROWS:
            chunk = take_rows(chunk, range(len(chunk))[-KEPT_ROWS:])
        self._kept.append((chunk, labels[-KEPT_ROWS:]))
        self.kept += len(chunk)
        while self.kept - len(self._kept[0][1]) >= KEPT_ROWS:
            self.kept -= len(self._kept.popleft()[1])

    def add_record(self, record: Mapping[Any, Any], label: Any) -> None:
        """`add` for one dict, which is quicker to keep as it is."""
        self.add([dict(record)], [label])

    def batches(self) -> list[tuple[Chunk, Sequence[Any]]]:
        return [(rows if isinstance(rows, Chunk) else from_record(*rows), labels) for rows, labels in self._kept]

    def review_is_due(self, rows: int) -> bool:
        return self.seen < KEPT_ROWS and any(self.seen < point <= self.seen + rows for point in REVIEW_ROWS)

    def lacks_room(self, encoder: RowEncoder, chunk: Chunk) -> bool:
        """Whether the chunk has values that a new layout would hold better. That is so only a few times."""
        matched, unknown = encoder.match(chunk)
        if unknown and encoder.sparse and encoder.sparse.full and encoder.sparse.width < layout.SPARSE_WIDTHS[-1]:
            return self.widenings <= MOST_WIDENINGS
        for entry in encoder.entries:
            if entry.get("empty") and entry["name"] in matched:
                values = matched[entry["name"]].listed()
                if any(cells.to_number(value, cells.Notation()) is None for value in values):
                    return True
        if self.widenings >= MOST_WIDENINGS:
            return False
        values = [value for column in unknown for value in column.listed()]
        if encoder.sparse:
            return any(cells.to_number(value, cells.Notation()) is None for value in values)
        return bool(values)

    def lay_out(
        self,
        chunk: Chunk,
        settings: StreamSettings,
        current: RowEncoder | None,
        widening: bool,
        choice: "EncoderChoice | None",
    ) -> layout.Layout:
        """From the rows kept and `chunk`. Room for sparse features, once made, never shrinks."""
        sample = samples.take_sample([*(kept for kept, _ in self.batches()), chunk], to_the_end=True)
        notation, _ = samples.find_notation(sample.columns, settings.decimal)
        sparse = current.sparse if current else None
        sparse_width = 0
        if sparse:
            sparse_width = layout.SPARSE_WIDTHS[-1] if sparse.full else sparse.width
        elif self.widenings + widening >= MOST_WIDENINGS:
            sparse_width = layout.SPARSE_WIDTHS[0]
        return layout.lay_out(sample, settings, notation, by_position=False, sparse_width=sparse_width, choice=choice)


def same_features(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> bool:
    """Whether two layouts give each column the same features."""

    def outline(entries: list[dict[str, Any]]) -> list[tuple]:
        features = filter(width_of, entries)
        return [(e["name"], e["kind"], width_of(e), e.get("decimal") == ",", e.get("unit")) for e in features]

    return outline(old) == outline(new)
