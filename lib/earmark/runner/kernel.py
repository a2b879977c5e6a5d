"""A Jupyter kernel that is a fork of this process: this Python, whatever a notebook asks for."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any, NoReturn

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.manager import AsyncKernelManager

from earmark.runner.preload import adopt
from earmark.system.processes import exit_with


def _serve(
    parent: int, cwd: Path, environment: dict[str, str], files: dict[str, str], starting: int
) -> NoReturn:
    try:
        exit_with(parent, group=True)
        os.chdir(cwd)
        adopt(environment)
        app = IPKernelApp.instance()
        options = [f"--IPKernelApp.{name}={path}" for name, path in files.items()]
        app.initialize([*options, "--transport=ipc", "--HistoryManager.enabled=False"])
        os.write(starting, b".")
        app.start()
    finally:
        os._exit(1)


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


class ForkedKernel(AsyncKernelManager):
    """Its sockets are files in the folder `sockets`, so kernels can't race for a port."""

    has_kernel = True  # type: ignore[assignment]

    def __init__(self, sockets: str, cwd: Path, environment: dict[str, str]) -> None:
        files = {"ip": f"{sockets}/kernel", "connection_file": f"{sockets}/kernel.json"}
        (waiting, starting), parent = os.pipe(), os.getpid()
        if not (pid := os.fork()):
            _serve(parent, cwd, environment, files, starting)
        os.close(starting)
        is_listening = os.read(waiting, 1)  # a client that connects early waits to try again
        os.close(waiting)
        if not is_listening:
            raise RuntimeError("the kernel did not start")
        super().__init__(transport="ipc", client_factory=_Client, **files)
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
