import numpy as np
import pytest
from helpers import read, tones

from earmark.runtime.decode import Block
from earmark.tagging import timeline


@pytest.mark.parametrize("seed", range(8))
def test_windows_do_not_depend_on_how_the_audio_arrives(seed):
    random = np.random.default_rng(seed)
    samples = random.uniform(-1, 1, random.integers(1, 9000)).astype("f")
    parts = np.split(samples, np.unique(random.integers(1, len(samples), 6)))
    made = list(timeline.windows((Block(p, 1000, 1, "") for p in parts), [1000], 2.0, 0.5))
    last = max(len(samples) - 2000, 0)
    assert [round(1000 * span.start) for span, _ in made] == sorted({*range(0, last, 500), last})
    for span, waves in made:
        assert waves[1000].samples() == pytest.approx(
            samples[round(1000 * span.start) :][:2000], abs=1e-4
        )


def test_silent_and_unsure_windows_get_no_label(tmp_path):
    dataset = read(tones(tmp_path / "data", ("a", "b", "c"), each=1))
    spans = [timeline.Span(at, at + 1, level) for at, level in enumerate([0.1, 0.1, 0, 0.1, 0.1])]
    scores = np.array([[0.9, 0.1, 0]] * 3 + [[0.4, 0.3, 0.3], [0, 0.2, 0.8]])
    table = timeline.labelled(spans, scores, dataset, 0.5)
    assert table["label"].tolist() == ["a", "a", "", "", "c"]
    timeline.write_audacity(tmp_path / "track.txt", table)
    assert (tmp_path / "track.txt").read_text() == "0.000\t2.000\ta\n4.000\t5.000\tc\n"
