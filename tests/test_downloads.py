"""Downloads from loopback servers that fail in the usual ways."""

import hashlib
import http.server
import subprocess
import sys
import threading
import time

import pytest

from oddl_jax import OddlError
from oddl_jax.data.benchmarks import downloads

pytestmark = pytest.mark.core
CONTENT = bytes(range(256)) * 2048
PIECE = 2 * downloads.BLOCK_BYTES


@pytest.fixture
def flaky():
    """The path says how the server behaves. Gives a maker of downloads, and the requests as (path, first byte)."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_GET(self):
            asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
            requests.append((self.path[1:], asked))
            if self.path == "/silent":
                return time.sleep(0.5)
            if self.path == "/gone" or (self.path == "/dies" and asked):
                return self.send_error(503)
            start = 0 if self.path == "/no-ranges" else asked
            body = (CONTENT[::-1] if self.path == "/wrong" else CONTENT)[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:PIECE] if self.path in ("/drops", "/dies") else body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def download(*behaviours):
            urls = [f"http://127.0.0.1:{server.server_port}/{behaviour}" for behaviour in behaviours]
            return downloads.Download(tuple(urls), "", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())

        yield download, requests
        server.shutdown()


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(downloads, "RETRY_PAUSES", (0, 0))
    monkeypatch.setattr(downloads, "SILENT_SECONDS", 0.2)
    return lambda item: downloads.fetch([item], tmp_path / "by-hand", tmp_path / "set.npz")[0]


def test_a_connection_that_keeps_dropping_goes_on_where_it_was(flaky, fetch):
    download, requests = flaky
    assert fetch(download("drops")) == CONTENT
    assert [start for _, start in requests] == list(range(0, len(CONTENT), PIECE))


@pytest.mark.parametrize("first", ["gone", "silent", "wrong", "dies"])
def test_the_second_source_takes_over(first, flaky, fetch):
    download, requests = flaky
    assert fetch(download(first, "whole")) == CONTENT
    assert requests[-1] == ("whole", PIECE if first == "dies" else 0)


@pytest.mark.parametrize("later", ["whole", "no-ranges"])
def test_a_later_command_goes_on_after_an_interruption(later, flaky, fetch, tmp_path):
    download, requests = flaky
    with pytest.raises(OddlError, match="goes on where this stopped"):
        fetch(download("dies"))
    assert fetch(download(later)) == CONTENT and requests[-1] == (later, PIECE)
    assert not list(tmp_path.glob("oddl_jax/downloads/[!.]*"))


def test_wrong_bytes_are_refused(flaky, fetch):
    with pytest.raises(OddlError, match="wrong checksum"):
        fetch(flaky[0]("wrong"))


def test_tensorflow_datasets_is_not_imported_for_benchmarks():
    """On Colab its import fails."""
    code = "import sys, oddl_jax.experiment.training; sys.exit('tensorflow_datasets' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
