"""Child processes that never outlive their parent."""

import os
import signal
import threading
import time
from concurrent.futures import Executor


def exit_with(parent: int) -> None:
    """End this process as soon as `parent` is gone, however it went."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _begin(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    exit_with(parent)


def helpers(count: int) -> Executor:
    """Fresh interpreters. Unlike multiprocessing's, they don't rerun the caller's script."""
    import loky

    keep = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**40)}  # loaded models are no leak
    return loky.ProcessPoolExecutor(count, initializer=_begin, initargs=(os.getpid(),), env=keep)
