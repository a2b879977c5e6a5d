"""Earmark: labelled recordings in, a cross-validated model out.

    import earmark as em

    model = em.load("outputs/quick-recordings")
    model.predict("new.wav")

`__init__.pyi` lists the public names. Each is imported when it is first used.
"""

import sys

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _ExplainOldImports:
    """The last finder that Python asks. Notebooks of Earmark 0.2 import modules that are gone."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.startswith("earmark."):
            from earmark.errors import OLD_IMPORTS

            raise ModuleNotFoundError(f"There is no module {name}. {OLD_IMPORTS}")


sys.meta_path.append(_ExplainOldImports)
