import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import beeps, read
from matplotlib.text import Text

import earmark as em
from earmark.plots import page

NAMES = ["$x_$", "$x^2$", "<b>", "鳥", "long " * 9]


@pytest.fixture
def shown(monkeypatch):
    items = []
    monkeypatch.setattr(page, "display", lambda item: items.append(item.data))
    return items


def test_matplotlibs_settings_are_left_alone():
    code = """import matplotlib, pandas, earmark as em
before = dict(matplotlib.rcParams.copy())
em.heatmap(pandas.DataFrame([[1]]), title="a"), em.play, em.plot_events
assert dict(matplotlib.rcParams.copy()) == before"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_names_stay_text_and_a_log_axis_keeps_its_powers(shown):
    figure = page.figure(6, 4)
    axes = figure.subplots()
    axes.barh(NAMES, [1, 10, 100, 5, 5], label=NAMES[0], log=True)
    axes.set_title(NAMES[0])
    axes.legend()
    em.show(figure, pd.DataFrame({"<i>": NAMES}), "<b>")
    texts = {text.get_text(): text for text in figure.findobj(Text)}
    assert not texts["$x^2$"].get_parse_math() and texts[r"$\mathdefault{10^{1}}$"].get_parse_math()
    assert "#1" in texts and "#1 is 鳥; #2 is long long" in shown[1]
    assert not any(tag in html for html in shown[1:] for tag in ("<b>", "<i>"))


@pytest.mark.parametrize("length", [0, 1, 16000])
def test_any_samples_can_be_played(shown, length):
    em.play(np.zeros((2, length)), NAMES[2:4], sample_rate=16000)
    assert shown[0].count("<audio") == 2 and "&lt;b&gt;" in shown[0]
    with pytest.raises(em.EarmarkError, match="sample_rate"):
        em.play(np.zeros(length))


def test_events_with_awkward_names_are_drawn(shown, tmp_path):
    for track in beeps(tmp_path, recordings=2).glob("*.txt"):
        track.write_text(track.read_text().replace("high", "$x_$").replace("low", "鳥"))
    dataset = read(tmp_path)
    lanes = {"annotated": dataset.events, "found": dataset.events[:0]}
    em.plot_events(dataset, lanes, around=dataset.events[:3])
    em.plot_events(dataset, lanes)
    assert shown[0].count("<audio") == 3 and shown[1].startswith(b"\x89PNG")
