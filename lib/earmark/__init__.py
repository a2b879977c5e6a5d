"""Earmark: labelled audio clips in, a cross-validated ensemble out.

import earmark
tagger = earmark.load("outputs/quick-recordings")
tagger.predict("new.wav")
"""

from os import PathLike
from typing import TYPE_CHECKING

from earmark.errors import EarmarkError

if TYPE_CHECKING:
    from earmark.tagger import Tagger

__all__ = ["EarmarkError", "load"]


def load(
    out: str | PathLike[str], member: str | None = None, *, trust_code: bool = False
) -> "Tagger":
    """The blend of a finished experiment, or one of its members, ready to tag audio.

    `trust_code` allows members that are pickled Python, which runs as it loads.
    """
    from earmark.tagger import Tagger

    return Tagger(out, member, trust_code=trust_code)
