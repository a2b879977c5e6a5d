import numpy as np
import pytest

from earmark.errors import EarmarkError
from earmark.inference import output_files, timeline


@pytest.mark.parametrize("seed", range(8))
def test_windows_do_not_depend_on_how_the_audio_arrives(seed):
    random = np.random.default_rng(seed)
    samples = random.uniform(-1, 1, random.integers(1, 9000)).astype("f")
    parts = np.split(samples, np.unique(random.integers(1, len(samples), 6)))
    made = list(timeline.cut(({1000: p, 2000: p.repeat(2)} for p in parts), 2.0, 0.5))
    last = max(len(samples) - 2000, 0)
    assert [round(1000 * span[0]) for span, _ in made] == sorted({*range(0, last, 500), last})
    for (start, _), own in made:
        assert (
            own[1000].tolist()
            == own[2000][::2].tolist()
            == samples[round(1000 * start) :][:2000].tolist()
        )


def example():
    scores = np.array([[0.9, 0.1, 0]] * 3 + [[0.4, 0.3, 0.3], [0, 0.21234567, 0.8]])
    decibels = np.array([-60, -60, -200, -20, 0])
    labels = timeline.labels_of(scores, decibels, list("abc"), 0.5, False)
    return timeline.Timeline([(at, at + 1) for at in range(5)], labels, scores)


def test_silent_and_unsure_windows_get_no_label_and_a_loud_one_erases_none():
    assert example().labels == ["a", "a", "", "", "c"]
    assert output_files.audacity_track(example()) == b"0.000\t2.000\ta\n4.000\t5.000\tc\n"


@pytest.mark.parametrize(
    "content",
    [
        "fname,label\n1.wav,dog\n",
        "fname,dog,rain\n1.wav,1,0\n2.wav,0.5,0.5\n",
        "fname,dog,rain,note\n1.wav,0.1234567,0.8765433,listen again\n",
        "fname,start,end,label\n1.wav,0,2,dog\n",
        "0.240503\t0.840503\tbite\n",
        "my notes",
    ],
)
def test_only_an_earlier_output_is_replaced(tmp_path, content):
    (tmp_path / "f").write_text(content)
    with pytest.raises(EarmarkError, match="not an earlier output"):
        output_files.require_replaceable(tmp_path / "f", "scores", "timeline", "track")


def test_earlier_outputs_are_rewritten_and_those_with_labels_are_kept(tmp_path):
    rows = {"1.wav": np.array([0.1234567, 0.8765433]), "bad.wav": np.full(2, np.nan)}
    for kind, content in {
        "scores": output_files.scores_csv(["a", "b"], rows),
        "timeline": output_files.timelines_csv(list("abc"), {"1.wav": example()}),
        "track": output_files.audacity_track(example()),
    }.items():
        assert (
            output_files.save(tmp_path / kind, content)
            is output_files.save(tmp_path / kind, content)
            is None
        )
        output_files.require_replaceable(tmp_path / kind, kind)
        kept = output_files.save(tmp_path / kind, b"new")
        assert kept is None if kind == "scores" else kept.read_bytes() == content
    assert output_files.scores_csv(["a", "b"], rows).endswith(b"\nbad.wav,,\n")
