"""`python -m experiments.two_nodes` trains on two Ray nodes, loses one midway, and compares with one process.

It needs Linux and root. Each node has its own network namespace, with a route to the other alone, and its own
temporary file systems for data, caches and models. They share only the installed programs.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

ADDRESSES = {"head": "10.231.0.1", "other": "10.231.0.2"}
CLUSTER = f"{ADDRESSES['head']}:6379"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TRIALS = ("table", "texts", "images")
RESULTS_BEFORE_LOSS = 3
LOSE_THE_NODE = "lose the other node"


def _ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def _namespace(node: str) -> str:
    return f"oddl-{node}-{os.getpid()}"


def _kill(node: str) -> None:
    for process in _ip("netns", "pids", _namespace(node)).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)


@contextlib.contextmanager
def _network() -> Iterator[None]:
    with contextlib.ExitStack() as held:
        for node in ADDRESSES:
            _ip("netns", "add", _namespace(node))
            held.callback(_ip, "netns", "delete", _namespace(node))
            held.callback(_kill, node)
        pair = f"link add wire type veth peer name wire netns {_namespace('other')}"
        _ip("-n", _namespace("head"), *pair.split())
        for node, address in ADDRESSES.items():
            for command in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                _ip("-n", _namespace(node), *command.split())
        yield


def _start(node: str, trial: str, private: str) -> subprocess.Popen:
    script = 'mount -t tmpfs none "$TMPDIR" && mount -t tmpfs none /dev/shm && exec "$@"'
    command = ["ip", "netns", "exec", _namespace(node), "unshare", "--mount", "sh", "-c", script, "sh"]
    environment = {"TMPDIR": private, "XDG_CACHE_HOME": private, "HF_HUB_CACHE": f"{private}/hub"}
    environment |= {"HF_HUB_OFFLINE": "1", "RAY_USAGE_STATS_ENABLED": "0", "http_proxy": "http://"}
    from huggingface_hub import snapshot_download

    model = Path(snapshot_download(ENCODER, allow_patterns="config.json")).parent.parent
    arguments = [sys.executable, "-m", __spec__.name, node, trial, str(model)]
    return subprocess.Popen([*command, *arguments], env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def _data(trial: str, folder: Path) -> tuple[Path, Any, Any]:
    """A path that only the head can read, an encoder, and rows to compare the models on."""
    from PIL import Image
    from sklearn.datasets import load_digits

    import oddl_jax
    from experiments.benchmarks import own_data, own_texts

    if trial == "images":
        digits = load_digits()
        for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            (folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray((15 * pixels).astype(np.uint8)).save(folder / "images" / str(label) / f"{number}.png")

        def slowly(images: np.ndarray) -> np.ndarray:
            time.sleep(0.1)  # so that both nodes get tasks
            return images.reshape(len(images), -1) / 255

        encoder = oddl_jax.function_encoder(slowly, "image", side=8)
        return folder / "images", encoder, sorted((folder / "images").glob("*/*"))
    table = own_data.read("skin")[:200_000] if trial == "table" else own_texts.intents("banking77")[0][::2]
    table.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv", ENCODER if trial == "texts" else None, table.drop(columns="label")[::20]


def _train_and_compare(trial: str, folder: Path) -> None:
    import oddl_jax
    from oddl_jax.experiment.workers import Workers

    path, encoder, rows = _data(trial, folder)
    # Balanced ridge draws no sample, so that only rounding can tell the two models apart.
    settings = {"method": "ridge", "stream.path": str(path), "stream.class_weight": "balanced"}
    config = oddl_jax.get_config("custom", settings)
    results: list[Any] = []
    plain_map = Workers.map

    def losing_a_node(*arguments: Any) -> Iterator[Any]:
        for result in plain_map(*arguments):
            results.append(None)
            if len(results) == RESULTS_BEFORE_LOSS:
                print(LOSE_THE_NODE)
            yield result

    with mock.patch.object(Workers, "map", losing_a_node):
        oddl_jax.train(config, folder / "cluster", encoder=encoder, workers=2, ray=CLUSTER, quiet=True)
    shutil.rmtree(folder / "oddl_jax" / "features", ignore_errors=True)
    oddl_jax.train(config, folder / "alone", encoder=encoder, quiet=True)
    models = [oddl_jax.load(folder / name, encoder=encoder) for name in ("cluster", "alone")]
    sums = (model.predictor.state.live.members["gate"].sums.gram for model in models)
    shared, alone = (np.concatenate([np.ravel(block) for block in blocks]) for blocks in sums)
    probabilities = np.abs(models[0].predict_proba(rows) - models[1].predict_proba(rows)).max()
    print(f"{trial}: {len(results)} tasks. The sums differ by {np.abs(shared - alone).max() / alone.max():.0e}")
    print(f"of the largest, and the probabilities by at most {probabilities:.0e}.")


def _be_node(node: str, trial: str, model: Path) -> None:
    folder = Path(tempfile.gettempdir())
    shutil.copytree(model, folder / "hub" / model.name, symlinks=True)
    role = ["--head", "--include-dashboard=false"] if node == "head" else [f"--address={CLUSTER}", "--block"]
    sizes = ["--num-cpus=1", f"--object-store-memory={2**29}"]
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", f"--node-ip-address={ADDRESSES[node]}"]
    subprocess.run([*start, *role, *sizes], check=True, stdout=subprocess.DEVNULL)
    if node == "head":
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        _train_and_compare(trial, folder)


def main(trials: list[str]) -> None:
    for trial in trials or TRIALS:
        with tempfile.TemporaryDirectory() as private, _network():
            _start("other", trial, private)
            head = _start("head", trial, private)
            for line in head.stdout or ():
                print(line, end="", flush=True)
                if line.strip() == LOSE_THE_NODE:
                    _ip(
                        "-n", _namespace("other"), "link", "set", "wire", "down"
                    )  # as at a power cut, nothing is closed
                    _kill("other")
            if head.wait():
                raise SystemExit(f"The trial {trial} failed")


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in ADDRESSES:
        _be_node(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    else:
        main(sys.argv[1:])
