"""The text of `oddl inspect`: what each column of a table would become, and why."""

from typing import Any

from oddl_jax.core.spec import has_label
from oddl_jax.data.preprocessing.guesses import Guess
from oddl_jax.data.preprocessing.layout import width_fault
from oddl_jax.data.preprocessing.vectorizer import NAMED_KINDS, Entry, quoted, width_of
from oddl_jax.data.readers.cells import name_key
from oddl_jax.data.readers.table_files import is_table
from oddl_jax.data.stream import Schema
from oddl_jax.data.streams.table import Table
from oddl_jax.data.streams.table_streams import checked_rows
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError
from oddl_jax.settings.config import StreamSettings

MOST_SPARSE_LINES = 10
_OVERRULING = (
    "To overrule a guess, list columns in --set=stream.numeric=a,b or in stream.categorical, stream.text, "
    "stream.dates or stream.ignore. Name the label with --target."
)


def inspect(settings: StreamSettings, schema: Schema | None = None) -> str:
    """Reads the whole table as training would, so it gives the same warnings and errors. `schema` is a model's."""
    if not is_table(settings.path):
        raise OddlError(f"{settings.path}: oddl inspect reads tables: CSV, TSV, JSON Lines, Parquet, ARFF or .xlsx")
    choice = (
        EncoderChoice(settings.encoder, None, crop=settings.encoder_crop) if settings.encoder and not schema else None
    )
    table = Table(settings, schema, choice, inspected=True)
    fault = "" if schema else width_fault(table.schema)
    if not fault:
        checked_rows(table)
    lines = [("column", "becomes", "features", "why", "first values"), *_column_lines(table, schema is not None)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    grid = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    features = table.schema.spec(0).without_inputs.size
    size = f"{fault}, so it cannot be learned as it is" if fault else f"{features:,} features"
    advice = "A model keeps the columns that it was trained with." if schema else _OVERRULING
    return "\n".join(
        [f"{settings.path}: {table.sample.rows:,} rows, {size}", _label_line(table), "", *grid, "", advice]
    )


def _label_line(table: Table) -> str:
    if not (target := table.open_target()):
        return "no label column"
    unlabelled = sum(int((~has_label(target.numbers(chunk))).sum()) for chunk in table.rows)
    labels = target.vocabulary.labels
    classes = "a number" if table.schema.regression else f"{len(labels):,} classes ({quoted(map(str, labels))})"
    return f"label {table.schema.target!r}: {classes}, {unlabelled:,} rows without one"


def _column_lines(table: Table, stored: bool) -> list[tuple[str, ...]]:
    entries = {
        entry["name"]: entry for entry in table.schema.columns or [] if entry["kind"] in (*NAMED_KINDS, "unused")
    }
    respelled = {name_key(name): entry for name, entry in entries.items()}
    lines: list[tuple[str, ...]] = []
    met = set()
    sparse = 0
    for column in table.sample.columns:
        entry = entries.get(column.name) or respelled.get(name_key(column.name), {})
        met.add(entry.get("name"))
        guess = _stored_guess(entry, table) if stored else table.guesses.get(column.name)
        is_target = table.schema.target and not entry and name_key(column.name) == name_key(table.schema.target)
        if guess is None or is_target:
            guess = Guess("label" if table.schema.target else "unused", "it is the target")
        sparse += guess.kind == "sparse"
        if guess.kind != "sparse" or sparse <= MOST_SPARSE_LINES:
            features = str(width_of(entry)) if entry and guess.kind != "unused" else ""
            kind = "left out" if guess.kind == "unused" else guess.kind
            lines.append((_shown(column.name), kind, features, guess.reason, ", ".join(map(_shown, column.first[:3]))))
    if sparse > MOST_SPARSE_LINES:
        lines.append((f"{sparse - MOST_SPARSE_LINES:,} more", "sparse", "", "", ""))
    for name, entry in entries.items():
        if name not in met and entry["kind"] != "unused":
            lines.append((_shown(name), "missing", str(width_of(entry)), "the model has it, and the file does not", ""))
    return lines


def _stored_guess(entry: Entry, table: Table) -> Guess:
    if entry.get("ignored"):
        return Guess("unused", "stream.ignore says so")
    if entry:
        return Guess(entry["kind"], "the model was trained so")
    if table.preprocessor.table.sparse:
        return Guess("sparse", "the model takes any other column as a sparse feature")
    return Guess("unused", "the model was not trained on it")


def _shown(value: Any) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(value).strip())
    return text if len(text) <= 24 else text[:21] + "..."
