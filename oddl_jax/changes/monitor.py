"""A stream's alerts: change detectors for its inputs, for p(y | x), its rule, and for its rare classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from oddl_jax.changes.evidence import BLOCK_ROWS
from oddl_jax.changes.rare_watcher import RareWatcher
from oddl_jax.changes.statistics import label_columns
from oddl_jax.changes.watcher import Change, Return, Watcher
from oddl_jax.core.spec import has_label

ALERTS_KEPT = 1000
KINDS = ("inputs", "rule")
Alert = dict[str, Any]


def _stacked(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The later rows may have probabilities for more classes."""
    if added := later.shape[1] - earlier.shape[1]:
        earlier = np.pad(earlier, [(0, 0), (0, added)])
    return np.concatenate([earlier, later])


@dataclasses.dataclass
class Monitor:
    """How the rows are cut into calls never changes the alerts."""

    watchers: dict[str, Watcher]
    rows: int  # whose inputs it has seen
    waiting: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # rows short of a block
    alerts: list[Alert] = dataclasses.field(default_factory=list)
    rare: RareWatcher = dataclasses.field(default_factory=RareWatcher)

    @classmethod
    def start(cls, features: int, first_row: int = 0) -> Self:
        return cls({kind: Watcher(features, first_row) for kind in KINDS}, first_row)

    def copy(self) -> Self:
        """An independent copy. The two can share arrays and alerts, which never change in place."""
        watchers = {kind: dataclasses.replace(watcher) for kind, watcher in self.watchers.items()}
        return dataclasses.replace(self, watchers=watchers, waiting=dict(self.waiting))

    def restarted(self, features: int) -> Self:
        """With the alerts so far, for rows of another width."""
        return dataclasses.replace(self.start(features, self.rows), alerts=self.alerts)

    def see_inputs(self, x: np.ndarray) -> None:
        self._see("inputs", x.reshape(len(x), self.watchers["inputs"].features), self.rows + np.arange(len(x)))
        self.rows += len(x)

    def see_outcomes(
        self, x: np.ndarray, y: np.ndarray, answers: np.ndarray, rows: np.ndarray, probabilities: Any = None
    ) -> None:
        """`answers` and `probabilities` are what was predicted for y, and `rows` say when each label became known."""
        loss = np.abs(answers[:, 0] - y) if y.dtype.kind == "f" else answers != y
        flat = x.reshape(len(x), self.watchers["rule"].features)
        values = np.concatenate([flat, loss[:, None], label_columns(y)], 1)
        self._see("rule", values[has_label(y)], rows[has_label(y)])
        if y.dtype.kind != "f":
            values = np.column_stack([y, flat] if probabilities is None else [y, flat, probabilities])
            self._see("rare", values[has_label(y)], rows[has_label(y)])

    def changes(self, names: Sequence[str], first_row: int, labels: Sequence[Any] = ()) -> list[Alert]:
        """The alerts from `first_row` to now, numbered from there. Features go by their `names`, if there are any."""
        found = []
        for alert in sorted(self.alerts, key=lambda alert: (alert["row"], alert["kind"])):
            if first_row <= alert["row"] < self.rows:
                features = [names[each] if names and type(each) is int else each for each in alert["features"]]
                rows = {key: alert[key] - first_row for key in ("row", "returns_to") if key in alert}
                named: Alert = alert | rows | {"features": list(dict.fromkeys(features))}
                if labels and "class" in named:
                    named["label"] = labels[named.pop("class")]
                found.append(named)
        return found

    def _see(self, kind: str, values: np.ndarray, rows: np.ndarray) -> None:
        if kind in self.waiting:
            values = _stacked(self.waiting[kind], values)
        held = len(values) - len(rows)
        whole = len(values) // BLOCK_ROWS * BLOCK_ROWS
        blocks = values[:whole].astype(float).reshape(-1, BLOCK_ROWS, values.shape[1])
        last_rows = rows[BLOCK_ROWS - held - 1 :: BLOCK_ROWS]
        done = 0
        while done < len(blocks):
            if kind == "rare":
                self._watch_rare_classes(blocks[done], int(last_rows[done]))
                done += 1
            else:
                taken, finding = self.watchers[kind].watch(blocks[done:], last_rows[done:])
                done += taken
                self._note(kind, int(last_rows[done - 1]), finding)
        self.waiting[kind] = values[whole:].copy()

    def _watch_rare_classes(self, block: np.ndarray, row: int) -> None:
        y, x, probabilities = np.split(block, [1, 1 + self.watchers["rule"].features], 1)
        self.rare, changes = self.rare.watch(x, y[:, 0].astype(int), probabilities)
        for number, change in changes.items():
            self._note("rule", row, change, {"class": number})

    def _note(self, kind: str, row: int, finding: Change | Return | None, about: Alert | None = None) -> None:
        if isinstance(finding, Change):
            alert = {"row": row, "kind": kind, "features": finding.features, "bits": round(finding.bits, 1)}
            self.alerts = [*self.alerts[1 - ALERTS_KEPT :], alert | (about or {})]
        elif isinstance(finding, Return):
            began = self.watchers[kind].first_row
            self.alerts = [
                alert | {"returns_to": finding.first_row} if (alert["row"], alert["kind"]) == (began, kind) else alert
                for alert in self.alerts
            ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All but the alerts. No array is ever changed in place, so they may be written in the background."""
        named = {"monitor-rows": np.array(self.rows)}
        parts = {kind: watcher.to_arrays() for kind, watcher in self.watchers.items()} | {"rare": self.rare._asdict()}
        for kind, arrays in parts.items():
            for name, array in (arrays | {"waiting": self.waiting.get(kind)}).items():
                if array is not None and np.size(array):
                    named[f"monitor-{kind}-{name}"] = np.asarray(array)
        return named

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], alerts: list[Alert], features: int, rows_seen: int) -> Self:
        """The inverse of `to_arrays`. Without any of its arrays, it is a monitor that starts at `rows_seen`."""
        parts = {}
        for kind in (*KINDS, "rare"):
            prefix = f"monitor-{kind}-"
            parts[kind] = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
        waiting = {kind: own.pop("waiting") for kind, own in parts.items() if "waiting" in own}
        watchers = {kind: Watcher.from_arrays(features, rows_seen, parts[kind]) for kind in KINDS}
        return cls(watchers, int(arrays.get("monitor-rows", rows_seen)), waiting, alerts, RareWatcher(**parts["rare"]))
