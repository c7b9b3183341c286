import functools
import gc
import http.server
import itertools
import os
import sys
import tempfile
import threading
from importlib import metadata

import pytest

# Set before JAX is imported, and inherited by the processes that tests start.
CACHE = os.path.join(tempfile.gettempdir(), f"oddl-test-cache-{os.getuid()}")
os.environ.update(
    JAX_PLATFORMS=os.environ.get("ODDL_TEST_PLATFORM", "cpu"),
    XLA_PYTHON_CLIENT_PREALLOCATE="false",  # the processes that tests start share a GPU
    JAX_COMPILATION_CACHE_DIR=CACHE,
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1",
    ODDL_DATA_DIR=os.path.join(CACHE, "no-data"),
    XDG_CACHE_HOME=os.path.join(CACHE, "home"),
    NO_PROXY="127.0.0.1",
    no_proxy="127.0.0.1",
)
# The models here are tiny, so compiling is nearly all of the time. These flags cut it fivefold.
# XLA aborts on a flag that it does not know, so the later ones are used only where they are known to exist.
QUICK_COMPILES = "--xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):
    QUICK_COMPILES += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILES)
gc.set_threshold(50_000)  # tracing makes many objects, and each collection walks all that JAX has cached


def is_thorough(item):
    """The mark names some cases of a test by their ids, or all cases `but` some, or else the whole test."""
    mark = item.get_closest_marker("thorough")
    case = item.name.partition("[")[2].removesuffix("]")
    return mark is not None and (case in mark.args if mark.args else case not in mark.kwargs.get("but", ()))


def pytest_collection_modifyitems(config, items):
    if os.environ.get("ODDL_THOROUGH") != "1":
        config.hook.pytest_deselected(items=list(filter(is_thorough, items)))
        items[:] = itertools.filterfalse(is_thorough, items)


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_code():
    """Or a worker would grow to many gigabytes."""
    yield
    if jax := sys.modules.get("jax"):
        jax.clear_caches()


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path):
    """A folder, and the loopback URL that serves it."""
    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=folder)) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    import tiny_bert

    return tiny_bert.write(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def own_method(request):
    """Registers a factory for one test, and returns the method's name."""
    from oddl_jax import parts
    from oddl_jax.settings.registry import METHODS

    def register(build, **options):
        name = f"own_{len(METHODS)}"
        parts.register_method(name, build, **options)
        request.addfinalizer(lambda: METHODS.pop(name))
        return name

    return register
