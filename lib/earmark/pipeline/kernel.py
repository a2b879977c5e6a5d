"""A Jupyter kernel of this Python, whatever a notebook asks for. On Linux it is a fork."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any, NoReturn

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.manager import AsyncKernelManager

from earmark.pipeline import preload
from earmark.system.processes import exit_with


def _serve(
    parent: str, cwd: str, sockets: str, starting: str, environment: dict[str, str]
) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        exit_with(int(parent), group=True)
        os.chdir(cwd)
        preload.adopt(environment)
        app = IPKernelApp.instance()
        options = [f"--IPKernelApp.{name}={value}" for name, value in _address(sockets).items()]
        app.initialize([*options, "--HistoryManager.enabled=False"])
        os.write(int(starting), b".")
        app.start()
    finally:
        os._exit(1)


def _address(sockets: str) -> dict[str, str]:
    path = f"{sockets}/kernel"
    return {"transport": "ipc", "ip": path, "connection_file": f"{path}.json"}


def _start(sockets: str, cwd: Path, environment: dict[str, str]) -> int:
    """The kernel's process id, once it listens: a client that is early waits to try again."""
    waiting, starting = os.pipe()
    arguments = (str(os.getpid()), str(cwd), sockets, str(starting))
    if not preload.FORKS_SAFELY:
        os.set_inheritable(starting, True)
        command = [sys.executable, "-P", "-m", __name__, *arguments]
        pid = os.posix_spawn(sys.executable, command, environment)
    elif not (pid := os.fork()):
        _serve(*arguments, environment)
    os.close(starting)
    with open(waiting, "rb", buffering=0) as pipe:
        if not pipe.read(1):
            raise RuntimeError("the kernel did not start")
    return pid


class _Client(AsyncKernelClient):
    async def wait_for_ready(self, timeout: float | None = None) -> None:  # type: ignore[override]
        """Ask until output arrives. The stock client then idles for a fifth of a second."""
        deadline = time.monotonic() + (timeout or 60)
        while time.monotonic() < deadline and await self.is_alive():
            self.kernel_info()
            with suppress(Empty):
                await self.shell_channel.get_msg(timeout=1)
                await self.iopub_channel.get_msg(timeout=0.02)
                return
        raise RuntimeError("the kernel did not start")

    async def is_alive(self) -> bool:  # type: ignore[override]
        return await self.parent.is_alive()  # type: ignore[union-attr]


class Kernel(AsyncKernelManager):
    """Its sockets are files in the folder `sockets`, so kernels can't race for a port."""

    has_kernel = True  # type: ignore[assignment]

    def __init__(self, sockets: str, cwd: Path, environment: dict[str, str]) -> None:
        pid = _start(sockets, cwd, environment)
        super().__init__(client_factory=_Client, **_address(sockets))
        self.load_connection_file()
        self.pid = pid
        self.exit_status: int | None = None

    def _reap(self, options: int) -> None:
        if self.exit_status is None and (ended := os.waitpid(self.pid, options))[0]:
            self.exit_status = os.waitstatus_to_exitcode(ended[1])

    async def is_alive(self) -> bool:  # type: ignore[override]
        self._reap(os.WNOHANG)
        return self.exit_status is None

    def kill(self) -> None:
        if self.exit_status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    async def shutdown_kernel(self, *_: Any, **__: Any) -> None:  # type: ignore[override]
        self.kill()
        self._reap(0)


if __name__ == "__main__":
    parent, cwd, sockets, starting = sys.argv[1:]
    _serve(parent, cwd, sockets, starting, dict(os.environ))
