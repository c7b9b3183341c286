"""Test-then-train accuracy against MOA's two forests. It needs Java, and MOA's jar, which the capymoa wheel holds."""

import io
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import arff
import pandas as pd

from experiments.benchmarks.drift_streams import CLASSIFICATION, our_results, table_of

FORESTS = {"ARF": "meta.AdaptiveRandomForest -s 30", "SRP": "meta.StreamingRandomPatches -s 30"}


def _write_arff(table: pd.DataFrame, path: Path) -> None:
    labels = table.pop("target").astype(str)
    attributes = [*((name, "NUMERIC") for name in table), ("target", sorted(set(labels)))]
    rows = table.assign(target=labels).to_numpy().tolist()
    path.write_text(arff.dumps({"relation": path.stem, "attributes": attributes, "data": rows}))


def _moa_accuracy(jar: str, learner: str, path: Path) -> float:
    task = f"EvaluateInterleavedTestThenTrain -l ({learner}) -s (ArffFileStream -f {path})"
    printed = subprocess.run(["java", "-cp", jar, "moa.DoTask", task], capture_output=True, text=True, check=True)
    return float(pd.read_csv(io.StringIO(printed.stdout))["classifications correct (percent)"].iloc[-1])


def measure(jar: str) -> dict[str, Any] | None:
    if not jar:
        print("moa: skipped, for want of --moa_jar")
        return None
    measured = {}
    for name in CLASSIFICATION:
        results = our_results(name, {})
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"{name}.arff"
            _write_arff(table_of(name), path)
            peers = {peer: _moa_accuracy(jar, learner, path) for peer, learner in FORESTS.items()}
        measured[name] = {"ours": results["accuracy"], **peers, "no change": results["no_change_accuracy"]}
    return measured
