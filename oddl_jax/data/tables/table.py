"""A table's file, and the schema under which it is read."""

import copy
import dataclasses
import itertools
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oddl_jax.data.stream import Schema
from oddl_jax.data.tables import cells, dates, layout, samples, targets, text_features
from oddl_jax.data.tables.cells import Notation, name_key
from oddl_jax.data.tables.chunks import Chunk, Column, header_listing
from oddl_jax.data.tables.encoder import NAMED_KINDS, Entry, RowEncoder, quoted
from oddl_jax.data.tables.files import read_chunks
from oddl_jax.data.tables.guesses import Guess
from oddl_jax.errors import OddlError
from oddl_jax.settings import StreamSettings

if TYPE_CHECKING:
    from oddl_jax.encoders.choice import EncoderChoice

USUAL_TARGETS = ("target", "class", "label")
_READ_AS = {"category": "read as categories", "date": "read as dates", "text": "read as free text"}


class Table:
    """Reads a file under a stored schema, or under one that it makes.

    `others` name columns that are no features. With `target_optional`, a file that has no label column is unlabelled.
    `choice` is the encoder of its free text.
    """

    def __init__(
        self,
        settings: StreamSettings,
        schema: Schema | None,
        others: Collection[str] = (),
        target_optional: bool = False,
        choice: "EncoderChoice | None" = None,
    ) -> None:
        if schema and schema.columns is None:
            raise OddlError(f"{settings.path}: this is a table, and the model was trained on arrays")
        self.settings = settings
        self.path = settings.path
        self.target_optional = target_optional
        self.choice = choice
        target = settings.target or (schema.target if schema else "")
        stored = [entry["name"] for entry in (schema and schema.columns) or [] if entry["kind"] in NAMED_KINDS]
        self._wanted = ([target] if target else list(USUAL_TARGETS)) + stored
        self._first = next(self.chunks(), None)
        self.sample = samples.take_sample(self.chunks())
        self.names = [column.name for column in self.sample.columns]
        if not schema and not self.sample.rows:
            raise OddlError(f"{self.path}: {'no rows of data' if self._first is not None else 'the file is empty'}")
        self.notation = self._find_notation()
        target = target or next(
            (name for name in self.names if name_key(name) in USUAL_TARGETS and name not in stored), ""
        )
        has_target = name_key(target) in set(map(name_key, filter(None, self.names)))
        if target_optional and not settings.target and not has_target:
            self.settings = dataclasses.replace(settings, labelled=False)
            target = ""
        self.guesses: dict[str, Guess] = {}
        self.schema = self._adopt(schema, target) if schema else self._infer(target)
        self.entries = self.schema.columns or []
        self._settle_date_orders(bool(schema))
        ignored = layout.listed(settings, "ignore")
        self.encoder = RowEncoder(self.entries, self.notation, [*others, *ignored, *filter(None, [target])])
        if self._first is not None and not self._first.records:
            self._check_columns(self._first)

    def chunks(self) -> Iterator[Chunk]:
        return read_chunks(self.settings, self._wanted)

    def find(self, name: str) -> samples.ColumnSample:
        """The one column of this name."""
        found = [column for column in self.sample.columns if column.name == name]
        found = found or [column for column in self.sample.columns if name_key(column.name) == name_key(name)]
        if len(found) != 1:
            raise OddlError(f"{self.path}: {len(found) or 'no'} columns are named {name!r}. {self._header()}")
        return found[0]

    def inputs(self, keep: Sequence[str]) -> Iterator[tuple[np.ndarray, dict[str, Sequence[Any]]]]:
        """Chunks of rows to predict, with the `keep` columns as they are written."""
        if not self.sample.rows:
            warnings.warn(f"{self.path}: no rows of data", stacklevel=2)
            yield np.zeros((0, *self.schema.shape), np.float32), dict.fromkeys(keep, ())
            return
        names = [self.find(name).name for name in keep]
        for chunk in self.chunks():
            self.encoder.warn_of_columns(chunk)
            kept = {name: (chunk.find(name) or Column(name, [], [])).in_every_row(len(chunk)) for name in names}
            x = self.encoder.encode(chunk, extend=False)
            yield text_features.fill(x, self.encoder.texts(chunk), self.choice), kept

    def open_target(self) -> targets.AnyTarget | None:
        if not self.schema.target:
            return None
        sampled = self.find(self.schema.target).values if self.sample.rows else []
        if self.schema.regression:
            return targets.NumberTarget(self.schema.target, self.notation)
        return targets.Target(self.schema.target, self.schema.labels, sampled, self.notation)

    def remarks(self) -> tuple[str, ...]:
        """What was guessed about the columns that are not plain numbers."""
        remarks = [
            f"column {name!r} is {_READ_AS.get(guess.kind, 'left out')}: {guess.reason}"
            for name, guess in self.guesses.items()
            if guess.kind not in ("number", "sparse")
        ]
        if sparse := [name for name, guess in self.guesses.items() if guess.kind == "sparse"]:
            remarks.append(f"these columns are sparse, and are zero where a row lacks them: {quoted(sparse)}")
        return tuple(remarks)

    def _header(self) -> str:
        hint = ". If that is a row of data, add --set=stream.header=false" if self._numeric_header() else ""
        return header_listing(self.names) + hint

    def _numeric_header(self) -> bool:
        """Whether the names look like values. Those that count the columns, as pandas writes them, do not."""
        numbers = [cells.to_number(name, Notation()) for name in self.names if not cells.is_missing(name)]
        found = [number for number in numbers if number is not None]
        counting = all(after == before + 1 for before, after in itertools.pairwise(found))
        return self.settings.header and bool(self._first and self._first.by_hand) and not counting

    def _find_notation(self) -> Notation:
        first = self._first
        if first is None or not first.by_hand:
            return Notation()
        ignored = {name_key(name) for name in layout.listed(self.settings, "ignore")}
        columns = [column for column in self.sample.columns if name_key(column.name) not in ignored]
        notation, doubtful = samples.find_notation(columns, self.settings.decimal, first.delimiter == ";")
        if doubtful:
            raise samples.ambiguous_number(self.chunks(), doubtful)
        return notation

    def _infer(self, target: str) -> Schema:
        if self.settings.labelled and not target:
            raise OddlError(f"{self.path}: name the label column with --target. {self._header()}")
        target = self.find(target).name if target else ""
        for setting in layout.KIND_SETTINGS:
            for name in layout.listed(self.settings, setting):
                self.find(name)
        if self._numeric_header() and not target:
            warnings.warn(f"{self.path}: the columns are named by numbers. {self._header()}", stacklevel=2)
        columns = [column for column in self.sample.columns if not target or column.name != target]
        features = dataclasses.replace(self.sample, columns=columns)
        entries, self.guesses = layout.lay_out(
            features, self.settings, self.notation, by_position=True, choice=self.choice
        )
        if target and not self.settings.labelled:
            entries.append({"name": target, "kind": "unused"})
        schema = layout.table_schema(entries, target if self.settings.labelled else "", self.path, self.choice)
        return dataclasses.replace(schema, regression=self.settings.labelled and self.settings.task == "regression")

    def _adopt(self, schema: Schema, target: str) -> Schema:
        """A copy of the stored schema, with the settings that can still take effect."""
        schema = copy.deepcopy(schema)
        entries = [entry for entry in schema.columns or [] if entry["kind"] in (*NAMED_KINDS, "unused")]
        names = {entry["name"] for entry in entries}
        for entry in entries:
            is_target = entry["name"] == target if target in names else name_key(entry["name"]) == name_key(target)
            if target and is_target and entry["kind"] != "unused":
                raise OddlError(
                    f"{self.path}: the model has {entry['name']!r} as a feature, so it cannot become the target. "
                    "Train a new model"
                )
            self._apply_setting(entry, layout.chosen_setting(self.settings, entry["name"], names))
        met = {name_key(name) for name in [*names, *self.names]}
        for setting in layout.KIND_SETTINGS if self.sample.rows else ():
            if absent := [name for name in layout.listed(self.settings, setting) if name_key(name) not in met]:
                warnings.warn(f"{self.path}: stream.{setting} names no column with {quoted(absent)}", stacklevel=2)
        if schema.is_labelled and target and not self.settings.labelled:
            warnings.warn(f"{self.path}: stream.labelled cannot change, so the labels are learned", stacklevel=2)
        return dataclasses.replace(schema, target=target if schema.is_labelled else "")

    def _apply_setting(self, entry: Entry, setting: str) -> None:
        if setting == "ignore" and entry["kind"] != "unused" and not entry.get("ignored"):
            entry["ignored"] = True
            warnings.warn(
                f"{self.path}: the model has learned from {entry['name']!r}, which it cannot unlearn. "
                "From now on that column is read as missing",
                stacklevel=2,
            )
        elif setting not in ("", "ignore") and layout.KIND_SETTINGS[setting] != entry["kind"]:
            warnings.warn(
                f"{self.path}: stream.{setting} cannot change the column {entry['name']!r}, which the model has as "
                f"{entry['kind']!r}. Train a new model for that",
                stacklevel=2,
            )

    def _settle_date_orders(self, stored: bool) -> None:
        """The setting decides, or else any date in the file that can be read only one way, or else the stored order."""
        sampled = {name_key(column.name): column.values for column in self.sample.columns}
        for entry in self.entries:
            if entry["kind"] != "date":
                continue
            if self.settings.date_order != "auto":
                entry["order"] = self.settings.date_order
            elif (stored or not entry["order"]) and any(
                map(dates.needs_order, sampled.get(name_key(entry["name"]), []))
            ):
                columns = filter(None, (chunk.find(entry["name"]) for chunk in self.chunks()))
                values = itertools.chain.from_iterable(column.listed() for column in columns)
                entry["order"] = dates.order_of(values) or entry["order"]

    def _check_columns(self, chunk: Chunk) -> None:
        matched, _ = self.encoder.match(chunk)
        features = [entry["name"] for entry in self.entries if entry["kind"] in NAMED_KINDS]
        if len(chunk) and not matched and not self.encoder.sparse:
            raise OddlError(f"{self.path}: no columns are named as the model's, {quoted(features)}. {self._header()}")
