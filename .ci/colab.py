"""Checks that installing oddl_jax on Colab replaces no package.

colab.csv gives the versions, on each of Colab's three runtimes, of the packages that we need directly or not, and
of its accelerator plugins. They are those of googlecolab/backend-info on 2026-08-19. An empty cell is a package
that the runtime lacks.

    python .ci/colab.py pins cpu        prints that runtime's versions, for pip
    python .ci/colab.py check WHEEL     asks pip what it would install on each runtime; needs an empty environment
"""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

RUNTIMES = ("cpu", "gpu", "tpu")


def versions(runtime: str) -> dict[str, str]:
    with Path(__file__).with_name("colab.csv").open(encoding="utf-8") as file:
        return {row["package"]: row[runtime] for row in csv.DictReader(file) if row[runtime]}


def would_install(wheel: str, installed: dict[str, str]) -> dict[str, str]:
    """pip's plan. It reads only the metadata of what is installed, so that is all that is written here."""
    with tempfile.TemporaryDirectory() as site:
        for name, version in installed.items():
            folder = Path(site, f"{name.replace('-', '_')}-{version}.dist-info")
            folder.mkdir()
            (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        command = [sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-", f"{wheel}[encoders]"]
        report = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": site})
    planned = [entry["metadata"] for entry in json.loads(report)["install"]]
    return {re.sub(r"[-_.]+", "-", package["name"]).lower(): package["version"] for package in planned}


def check(wheel: str) -> None:
    for runtime in RUNTIMES:
        installed = versions(runtime)
        planned = would_install(wheel, installed)
        if replaced := sorted(planned.keys() & installed.keys()):
            sys.exit(f"on Colab's {runtime} runtime, pip would replace {', '.join(replaced)}")
        print(f"Colab {runtime}: replaces nothing, and adds {', '.join(sorted(planned))}")


if __name__ == "__main__":
    action, argument = sys.argv[1:]
    if action == "pins":
        print("\n".join(f"{name}=={version}" for name, version in versions(argument).items()))
    else:
        check(argument)
