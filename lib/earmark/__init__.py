"""Earmark: labelled recordings in, a cross-validated model out.

    import earmark as em

    model = em.load("outputs/quick-recordings")
    model.predict("new.wav")

`__init__.pyi` lists the public names. Each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
