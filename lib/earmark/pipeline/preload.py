"""The fork server that kernels start from, and what it imports once for all of them."""

import gc
import importlib
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from earmark.system import hardware
from earmark.system.processes import ForkServer

PACKAGE = Path(__file__).parents[1]
FORKS_SAFELY = sys.platform == "linux"  # macOS's system libraries don't, once they are loaded
THREAD_VARIABLES = ("EARMARK_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# These start threads or claim a GPU, which no fork survives, and two of them crash together.
FRAMEWORKS = ("torch", "tensorflow", "keras", "jax", "transformers", "triton")
# Optional imports that cost most of a second: the debugger, completion, and a checker of URLs.
UNNEEDED = ("debugpy", "jedi", "rfc3987_syntax")
COMMON = (
    "earmark.pipeline.headless",
    "black",  # papermill formats the parameters with it, where it is installed
    "ipykernel.debugger",
    "IPython.extensions.storemagic",
    "scipy.optimize",
    "scipy.special",
    "matplotlib.pyplot",
    "pandas.io.formats.html",
    "matplotlib.backends.backend_agg",
    "PIL.PngImagePlugin",
)

_source_times: dict[Path, int] = {}


def start_server() -> ForkServer:
    """A server that is already importing what every notebook needs."""
    server = ForkServer(kernel_environment(1))
    preload(server, COMMON)
    return server


def preload(server: ForkServer, modules: Iterable[str]) -> None:
    if FORKS_SAFELY:
        server.prepare(f"{__name__}:import_modules", list(modules))


def kernel_environment(threads: int, *first: Path) -> dict[str, str]:
    """The variables of a kernel with so many threads, which looks for modules in `first` too."""
    search = filter(None, [*map(str, first), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    own = dict.fromkeys(THREAD_VARIABLES, str(threads))
    own["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search))
    own["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    inherited = {name: value for name, value in os.environ.items() if name != "JPY_PARENT_PID"}
    return hardware.PASSIVE_WAITING | inherited | own


class _FrameworkImported(BaseException):
    """No ImportError, which a module might take to mean that the framework is not installed."""


class _NoFrameworks:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in FRAMEWORKS:
            raise _FrameworkImported


def import_modules(modules: list[str]) -> None:
    """Import those that need no framework. One that fails does so again in its notebook."""
    if not _source_times:
        _source_times.update(_modification_times())
    sys.meta_path.insert(0, _NoFrameworks)  # type: ignore[arg-type]
    sys.modules.update(dict.fromkeys(UNNEEDED))  # type: ignore[arg-type]
    gc.disable()
    for name in modules:
        with suppress(Exception, _FrameworkImported):
            importlib.import_module(name)
    gc.freeze()  # a fork's collector would otherwise touch, and so copy, every page
    gc.enable()
    sys.meta_path.remove(_NoFrameworks)  # type: ignore[arg-type]
    for name in UNNEEDED:
        del sys.modules[name]


def _modification_times() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in PACKAGE.rglob("*.py")}


def adopt(environment: dict[str, str]) -> None:
    """Make this fork like a process that was started just now, with `environment`."""
    os.environ.clear()
    os.environ.update(environment)
    search = [path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path]
    sys.path[:] = [os.getcwd(), *search, *(path for path in sys.path if path not in search)]
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
        if (threads := int(environment["EARMARK_THREADS"])) > 1:
            from threadpoolctl import threadpool_limits

            threadpool_limits(threads)
    if _source_times and _source_times != _modification_times():
        for name in [name for name in sys.modules if name.partition(".")[0] == "earmark"]:
            del sys.modules[name]
