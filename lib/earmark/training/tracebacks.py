"""Short tracebacks in notebooks: the user's own frames, without Earmark's and the libraries'."""

import sys
import sysconfig
import traceback
from pathlib import Path
from types import TracebackType
from typing import Any

from earmark.errors import EarmarkError

PACKAGE = str(Path(__file__).parents[1])
LIBRARIES = (PACKAGE, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def show_own_frames(shell: Any, kind: type, error: Exception, whole: Any, tb_offset: Any) -> None:
    """A handler for IPython's `set_custom_exc`. It shortens what passed through Earmark."""
    frames, short = list(traceback.walk_tb(whole)), None
    if any(frame.f_code.co_filename.startswith(PACKAGE) for frame, _ in frames):
        for frame, line in reversed(frames):
            if not frame.f_code.co_filename.startswith(LIBRARIES):
                short = TracebackType(short, frame, frame.f_lasti, line)
    if short is None or isinstance(error, EarmarkError):
        shell.showtraceback((kind, error, whole), tb_offset=tb_offset)
        return
    print("Only your own code is shown below. Run %tb for the whole traceback.")
    shell.showtraceback((kind, error.with_traceback(short), short), tb_offset=0)
    sys.last_traceback = error.__traceback__ = whole
