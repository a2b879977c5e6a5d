"""Decoding every clip to three rates, from a cold cache."""

import shutil
import statistics

from benchmarks.common import real_sets, seconds, typical
from earmark.data.ingest.folder import Folder
from earmark.data.published import locate

RATES = (16000, 32000, 44100)
REPEATS = 3


def _folders():
    return [Folder(locate(data)[0]) for data in real_sets()]


def baseline(work):
    import librosa

    paths = [
        f.root / name for f in _folders() for name in f.audio if (f.root / name).stat().st_size > 44
    ]
    librosa.load(paths[0], sr=8000)

    def load():
        return [len(librosa.load(path, sr=rate)[0]) for path in paths for rate in RATES]

    return {"s": typical(load, REPEATS, warm_up=0)}


def earmark(work):
    from earmark.data.survey import survey

    folders = _folders()

    def cold():
        shutil.rmtree(work / "cache", ignore_errors=True)
        return seconds(lambda: [survey(folder.root, folder.audio, RATES) for folder in folders])

    return {"s": statistics.median(cold() for _ in range(REPEATS))}
