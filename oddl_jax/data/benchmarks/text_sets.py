"""The intent benchmarks, as tables with the columns `text` and `label`."""

from pathlib import Path

import pandas as pd

from oddl_jax.data.benchmarks.downloads import fetch, published
from oddl_jax.files import replacing

DOWNLOADS = published("texts")


def is_text_set(name: str, data_dir: Path) -> bool:
    return f"{name}_train" in DOWNLOADS or (data_dir / "text" / f"{name}_train.csv").exists()


def table_path(name: str, split: str, data_dir: Path) -> Path:
    """`<data_dir>/text/<name>_<split>.csv`, downloaded if it is not there."""
    path = data_dir / "text" / f"{name}_{split}.csv"
    if not path.exists() and path.stem in DOWNLOADS:
        files = [content.decode().splitlines() for content in fetch(DOWNLOADS[path.stem], path.parent, path)]
        pairs = zip(files[::2], files[1::2], strict=True)
        table = pd.concat([pd.DataFrame({"text": texts, "label": labels}) for texts, labels in pairs])
        with replacing(path) as partial:
            (table.drop_duplicates() if split == "train" else table).to_csv(partial, index=False)
    return path
