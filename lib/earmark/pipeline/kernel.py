"""A Jupyter kernel of this Python, whatever a notebook asks for. On Linux it is a fork."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.manager import AsyncKernelManager

from earmark.pipeline import preload
from earmark.system.processes import exit_with


def _serve(
    parent: int, cwd: Path, environment: dict[str, str], options: list[str], ready: Connection
) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    exit_with(parent, group=True)
    multiprocessing.set_start_method(None, force=True)  # the notebook may choose its own
    os.chdir(cwd)
    preload.adopt(environment)
    app = IPKernelApp.instance()
    app.initialize([*options, "--HistoryManager.enabled=False"])
    ready.send(None)
    app.start()
    os._exit(1)  # without waiting for the notebook's threads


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


class Kernel(AsyncKernelManager):
    """Its sockets are files in the folder `sockets`, so kernels can't race for a port."""

    has_kernel = True  # type: ignore[assignment]

    def __init__(self, sockets: str, cwd: Path, environment: dict[str, str]) -> None:
        path = f"{sockets}/kernel"
        address = {"transport": "ipc", "ip": path, "connection_file": f"{path}.json"}
        options = [f"--IPKernelApp.{name}={value}" for name, value in address.items()]
        context: Any = multiprocessing.get_context("fork" if preload.FORKS_SAFELY else "spawn")
        waiting, ready = context.Pipe(duplex=False)
        self.process = context.Process(
            target=_serve, args=(os.getpid(), cwd, environment, options, ready)
        )
        with ready:
            self.process.start()
        try:
            waiting.recv()  # a client that connects too early waits before it tries again
        except EOFError:
            raise RuntimeError("the kernel did not start") from None
        super().__init__(client_factory=_Client, **address)
        self.load_connection_file()

    async def is_alive(self) -> bool:  # type: ignore[override]
        return self.process.is_alive()

    _async_is_alive = is_alive  # the name that a client asks by

    async def shutdown_kernel(self, *_: Any, **__: Any) -> None:  # type: ignore[override]
        self.process.kill()
