"""A table's file, and the preprocessor that reads it."""

import copy
import dataclasses
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing import dates, growth, layout, samples
from oddl_jax.data.preprocessing.guesses import Guess
from oddl_jax.data.preprocessing.label_columns import Target
from oddl_jax.data.preprocessing.preprocessor import Preprocessor
from oddl_jax.data.preprocessing.vectorizer import NAMED_KINDS, Entry, quoted
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.cells import Notation, name_key
from oddl_jax.data.readers.chunks import Chunk, Column, header_listing, named, take_rows
from oddl_jax.data.stream import Schema
from oddl_jax.data.streams.table_rows import TableRows
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.config import StreamSettings

USUAL_TARGETS = ("target", "class", "label")
USUAL_DOMAIN = "domain"
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?")
_READ_AS = {"category": "read as categories", "date": "read as dates", "text": "read as free text", "sparse": "sparse"}


class Table:
    """Reads a file under a stored schema, or under one that it makes.

    `choice` is the encoder of its free text. `begun` is the schema of the run that is being resumed.
    `keep` is given for rows to predict, and names the columns that are copied beside their predictions.
    One that is `inspected` need have no label column, and may be past the limits.
    """

    def __init__(
        self,
        settings: StreamSettings,
        schema: Schema | None,
        choice: EncoderChoice | None,
        begun: Schema | None = None,
        *,
        keep: Sequence[str] | None = None,
        inspected: bool = False,
    ) -> None:
        if schema and schema.columns is None:
            raise OddlError(f"{settings.path}: this is a table, and the model was trained on arrays")
        self.settings = settings
        self.path = settings.path
        self.begun = begun
        target = settings.target or (schema.target if schema else "")
        stored = [entry["name"] for entry in (schema and schema.columns) or [] if entry["kind"] in NAMED_KINDS]
        wanted = ([target] if target else list(USUAL_TARGETS)) + stored
        self.rows = TableRows(settings, wanted, are_predicted=keep is not None, any_width=inspected)
        self.sample = self.rows.sample
        self.names = [column.name for column in self.sample.columns]
        last = self.rows.last
        if not schema and not self.sample.rows:
            raise OddlError(f"{self.path}: {'the file is empty' if last is None else 'no rows of data'}")
        seeks_domain = settings.order == "domains" and not settings.domain and name_key(target) != USUAL_DOMAIN
        if seeks_domain and self.has(USUAL_DOMAIN):
            self.settings = settings = dataclasses.replace(settings, domain=USUAL_DOMAIN)
        self.notation = Notation()
        if last is not None and last.by_hand:
            self.notation = samples.settled_notation(self.sample, self.rows, settings, last.delimiter == ";")
        usual_targets = (name for name in self.names if name_key(name) in USUAL_TARGETS and name not in stored)
        target = target or next(usual_targets, "")
        if settings.domain and name_key(settings.domain) == name_key(target):
            raise OddlError(f"{self.path}: the column {target!r} cannot be both the target and stream.domain")
        names_new_target = name_key(settings.target) not in ("", name_key(schema.target) if schema else "")
        if inspected and not names_new_target and not self.has(target):
            self.settings = dataclasses.replace(settings, labelled=False)
            target = ""
        self.guesses: dict[str, Guess] = {}
        own = self._adopt(schema, target) if schema else self._infer(target, choice)
        if not (schema or inspected):
            layout.check_width(own, self.path)
        self._settle_date_orders(own, is_stored=bool(schema))
        self.preprocessor = Preprocessor(own, settings, choice, self.notation, [*(keep or ()), *filter(None, [target])])
        if self.sample.rows:
            self.preprocessor.table.require_columns(self.rows, f"add --set=stream.ignore=COLUMNS{self._header_hint()}")

    @property
    def schema(self) -> Schema:
        return self.preprocessor.schema

    def has(self, name: str) -> bool:
        return bool(name and named(self.sample.columns, name))

    def find(self, name: str) -> samples.ColumnSample:
        """The one column of this name."""
        found = named(self.sample.columns, name)
        if len(found) != 1:
            raise OddlError(f"{self.path}: {len(found) or 'no'} columns are named {name!r}. {self._header()}")
        return found[0]

    def inputs(self, keep: Sequence[str]) -> Iterator[tuple[np.ndarray, dict[str, Sequence[Any]]]]:
        """Chunks of rows to predict, with the `keep` columns as they are written."""
        if not self.sample.rows:
            warn(f"{self.path}: no rows of data")
            yield np.zeros((0, *self.schema.shape), np.float32), dict.fromkeys(keep, ())
            return
        names = [self.find(name).name for name in keep]
        for chunk in self.rows:
            yield self.preprocessor.encode(chunk, extend=False), {name: chunk.values(name) for name in names}

    def domains(self) -> np.ndarray:
        """Each row's value in the column `stream.domain`."""
        name = self.find(self.settings.domain).name
        values: list[str] = []
        for chunk in self.rows:
            for row, value in enumerate(chunk.values(name)):
                if not cells.category_key(value):
                    raise OddlError(f"{chunk.where(row, name)}: every row needs a domain")
                values.append(sys.intern(str(value)))  # a few strings serve all rows
        return np.array(values, object)

    def open_target(self) -> Target | None:
        if not self.schema.target:
            return None
        sampled = self.find(self.schema.target).with_rare_values() if self.sample.rows else []
        if self.begun and self.begun.labels and not isinstance(self.begun.labels[0], str):
            sampled = self.begun.labels
        return Target(self.schema, sampled, self.notation)

    def remarks(self) -> tuple[str, ...]:
        """What was guessed about the columns that are not plain numbers."""
        alike: dict[str, list[str]] = {}
        for name, guess in self.guesses.items():
            if guess.kind != "number":
                alike.setdefault(f"is {_READ_AS.get(guess.kind, 'left out')}: {guess.reason}", []).append(name)
        remarks = [f"{'each of' if names[1:] else 'column'} {quoted(names)} {what}" for what, names in alike.items()]
        return (*remarks, *self.rows.remarks())

    def check_last_row(self) -> None:
        """A row of totals would be learned as an example, and a very large one."""
        if not self.rows.last:
            return
        chunk = take_rows(self.rows.last, [len(self.rows.last) - 1])
        is_learned = not self.schema.target or not cells.is_missing(chunk.values(self.schema.target)[0])
        unreadable = {entry["name"] for entry in self.schema.columns or [] if entry["kind"] in ("number", "date")}
        for column in chunk.columns:
            value = column.values[0]
            if not isinstance(value, str) or not _TOTAL.fullmatch(cells.tidy(value)):
                continue
            sampled = [other for one in self.sample.columns if one.name == column.name for other in one.values]
            is_common = sampled.count(value) > max(1, len(sampled) / 20)
            if is_common or layout.chosen_setting(self.settings, column.name, self.names) in ("categorical", "text"):
                continue
            if is_learned or column.name in unreadable:
                raise OddlError(
                    f"{chunk.where(0)}: this looks like a row of totals. Remove it or, if {value!r} is an ordinary "
                    f"value, add --set=stream.categorical={column.name}"
                )
            warn(f"{chunk.where(0)}: this looks like a row of totals. It has no label, so is not learned")

    def _header(self) -> str:
        return header_listing(self.names) + self._header_hint()

    def _header_hint(self) -> str:
        return ". If the header is a row of data, add --set=stream.header=false" if self._numeric_header() else ""

    def _numeric_header(self) -> bool:
        """Whether the names look like values. Those that count the columns, as pandas writes them, do not."""
        numbers = [cells.to_number(name, Notation()) for name in self.names if not cells.is_missing(name)]
        found = [number for number in numbers if number is not None]
        counting = all(after == before + 1 for before, after in itertools.pairwise(found))
        return self.settings.header and bool(self.rows.last and self.rows.last.by_hand) and not counting

    def _infer(self, target: str, choice: EncoderChoice | None) -> Schema:
        if self.settings.labelled and not target:
            raise OddlError(f"{self.path}: name the label column with --target. {self._header()}")
        target = self.find(target).name if target else ""
        listed = [
            self.find(name) for setting in layout.KIND_SETTINGS for name in samples.listed(self.settings, setting)
        ]
        if self._numeric_header() and not (target or listed or self.begun):
            raise OddlError(
                f"{self.path}: columns are named by numbers. {self._header()}. If those are names, list one in "
                "stream.numeric"
            )
        columns = [column for column in self.sample.columns if not target or column.name != target]
        features = dataclasses.replace(self.sample, columns=columns)
        entries, self.guesses = layout.lay_out(features, self.settings, self.notation, by_position=True, choice=choice)
        if self.settings.labelled:
            schema = layout.table_schema(self._as_begun(entries), choice)
            return dataclasses.replace(schema, target=target, regression=self.settings.task == "regression")
        return layout.table_schema(
            self._as_begun(entries + [{"name": target, "kind": "unused"}] * bool(target)), choice
        )

    def _as_begun(self, guessed: list[Entry]) -> list[Entry]:
        """A resumed run's columns stay as they were, however they would be guessed today."""
        stored = (self.begun and self.begun.columns) or []
        names = {entry["name"] for entry in stored if entry["kind"] in NAMED_KINDS}
        if not stored or not names <= self.guesses.keys():  # it is another table, which the workdir will refuse
            return guessed
        for entry in stored:
            if entry["name"] in self.guesses and entry["kind"] not in ("sparse", self.guesses[entry["name"]].kind):
                self.guesses[entry["name"]] = Guess(entry["kind"], "the run began so")
        return copy.deepcopy(stored)

    def _adopt(self, schema: Schema, target: str) -> Schema:
        """A copy of the stored schema, with the settings that can still take effect."""
        schema = copy.deepcopy(schema)
        entries = [entry for entry in schema.columns or [] if entry["kind"] in (*NAMED_KINDS, "unused")]
        names = {entry["name"] for entry in entries}
        for entry in entries:
            if target and layout.refers_to(target, entry["name"], names) and entry["kind"] != "unused":
                raise OddlError(
                    f"{self.path}: the model has {entry['name']!r} as a feature, so it cannot become the target. "
                    "Train a new model"
                )
            self._apply_setting(entry, layout.chosen_setting(self.settings, entry["name"], names))
        met = {name_key(name) for name in [*names, *self.names, schema.target]}
        for setting in layout.KIND_SETTINGS if self.sample.rows else ():
            if absent := [name for name in samples.listed(self.settings, setting) if name_key(name) not in met]:
                warn(f"{self.path}: stream.{setting} names no column with {quoted(absent)}")
        if schema.is_labelled and target and not self.settings.labelled and not self.begun:
            raise OddlError(f"{self.path}: the model was trained with labels, so stream.labelled must stay true")
        return dataclasses.replace(schema, target=target if schema.is_labelled else "")

    def make_room(self) -> None:
        """Widens a stored schema for this file's new categories and kinds of column, before they are learned."""
        columns = [Column(column.name, [*column.with_rare_values(), column.longest]) for column in self.sample.columns]
        sampled = Chunk(columns, (), self.path)
        if entries := growth.widened(self.preprocessor.table, sampled, self.settings, rows_before=None):
            self.preprocessor = self.preprocessor.with_columns(entries)

    def _apply_setting(self, entry: Entry, setting: str) -> None:
        if setting == "ignore" and entry["kind"] != "unused" and not entry.get("ignored"):
            entry["ignored"] = True
            warn(f"{self.path}: the model has learned from {entry['name']!r}, which is now read as missing")
        elif setting not in ("", "ignore") and layout.KIND_SETTINGS[setting] != entry["kind"] and not self.begun:
            raise OddlError(
                f"{self.path}: stream.{setting} cannot change the column {entry['name']!r}, which the model has as "
                f"{entry['kind']!r}. Leave it out of that setting, or train a new model"
            )

    def _settle_date_orders(self, schema: Schema, is_stored: bool) -> None:
        """The setting decides, or else any date in the file that can be read only one way, or else the stored order."""
        for entry in schema.columns or []:
            if entry["kind"] != "date":
                continue
            if self.settings.date_order != "auto":
                entry["order"] = self.settings.date_order
            elif is_stored or not entry["order"]:
                values = (value for chunk in self.rows for value in chunk.values(entry["name"]))
                entry["order"] = dates.order_of(values) or entry["order"]
