"""Which code made a run, so that a method that is edited does not keep its old score. Imports no JAX."""

import functools
import json
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from oddl_jax import __version__
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.registry import PACKAGE, find_method
from oddl_jax.storage import layout


@functools.cache
def _commit() -> str | None:
    """That of the package's own checkout, or the one that pip installed. A repository further up is someone else's."""
    root = PACKAGE.parent
    for installed in metadata.distributions(name="oddl_jax", path=[str(root)]):
        if origin := json.loads(installed.read_text("direct_url.json") or "{}").get("vcs_info"):
            return origin["commit_id"]
    command = ["git", f"--git-dir={root / '.git'}", "rev-parse", "HEAD", f"HEAD:{PACKAGE.name}"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError):
        return None


def code_of(method: str) -> dict[str, Any]:
    """The section `code` of `config.json`."""
    return {"version": __version__, "commit": _commit(), "method_hash": find_method(method).source.digest}


def check_method(folder: Path, name: str) -> None:
    """Refuses a folder in which this method has learned something, if its file has changed since."""
    if not layout.is_workdir(folder) or not (layout.manifests(folder) or (folder / layout.RESULTS).exists()):
        return
    record = layout.read_record(folder)
    code = record.get("code", {})
    method = find_method(name)
    is_upgraded = method.built_in and code.get("version") != __version__  # the migrations keep its runs as they were
    if record["settings"]["method"] != name or is_upgraded:
        return
    files = method.source.files
    if not code:
        warn(f"the run in {folder} did not record its method's code. If {files} has changed, choose another --workdir")
    elif code["method_hash"] != method.source.digest:
        raise OddlError(
            f"{files} has changed since the run in {folder} began, so that run is not of this code. "
            "Choose another --workdir, or delete that folder to train again, or undo the change"
        )
