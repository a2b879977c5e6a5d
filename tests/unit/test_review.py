"""The review page, used in Chromium as a person would, and the way from it back to training."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import earmark, read, rows_of, tones
from playwright.sync_api import expect, sync_playwright
from tone_model import RATE, record, tone_model

from earmark.errors import EarmarkError
from earmark.inference.review import NextRound
from earmark.pipeline.finished import next_round
from earmark.pipeline.recipe import load_recipe
from earmark.system.files import write_json

ODD = 'site/<img src=x onerror=document.write(1)>, "<!--<script>.wav'
CLASSES = ("low", "-mid", "high")


def search(folder, season, classes=CLASSES):
    page = folder / f"{season.name}.html"
    model = tone_model(folder / "model", classes, multilabel=True)
    earmark("predict", model, season, "--events", page.with_suffix(".csv"), "--review", page)
    return page


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Its page's hits are -mid in ODD, then high and low in =a.wav."""
    home = tmp_path_factory.mktemp("review")
    record(home / "spring/=a.wav", (None, 2), (0, 2), (None, 2), (2, 4))
    record(home / "spring" / ODD, (1, 2), (None, 2))
    search(home, home / "spring")
    return home


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser, home):
    """Opens a page in a new tab of one new browser profile."""
    errors = []

    def opened(path=home / "spring.html"):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(path.as_uri())
        return page

    with browser.new_context() as context:
        yield opened
    assert errors == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def save(page, folder):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def verdicts(page, folder):
    return [row["verdict"] for row in rows_of(save(page, folder))]


def test_arrows_move_on_after_a_class_is_chosen(tab, tmp_path):
    page = tab()
    page.locator("select").first.focus()
    press(page, "ArrowDown", "ArrowRight", "y")
    assert verdicts(page, tmp_path) == ["low", "yes", ""]


def test_the_first_key_answers_the_first_unanswered_hit(tab, tmp_path):
    page = tab()
    press(page, "y")
    page.reload()
    press(page, "n")
    assert verdicts(page, tmp_path) == ["yes", "no", ""]


def test_an_answer_survives_a_reload_and_the_same_key(tab, tmp_path):
    page = tab()
    press(page, "Space", "y", "n")
    page.reload()
    page.locator("article").first.click()
    press(page, "y")
    page.locator("button.no").nth(1).click()
    assert verdicts(page, tmp_path) == ["yes", "no", ""]
    press(page, "Backspace")
    page.locator("button.clear").first.click()
    page.reload()
    assert verdicts(page, tmp_path) == ["", "", ""]


def test_after_a_reload_the_keys_start_at_the_first_unanswered_hit(tab, tmp_path):
    page = tab()
    press(page, "Space", "y")
    page.reload()
    press(page, "Space", "n")
    assert verdicts(page, tmp_path) == ["yes", "no", ""]


def test_two_tabs_keep_each_others_answers(tab, tmp_path):
    first, second = tab(), tab()
    first.locator("button.yes").nth(0).click()
    second.locator("button.no").nth(2).click()
    for page in (first, second):
        expect(page.locator("#count")).to_have_text("2 of 3 reviewed")
        assert verdicts(page, tmp_path) == ["yes", "", "no"]


def test_the_keys_work_after_saving(tab, tmp_path):
    page = tab()
    press(page, "Space", "y")
    save(page, tmp_path)
    press(page, "n")
    assert verdicts(page, tmp_path) == ["yes", "no", ""]


def test_it_fits_a_phone_and_shows_names_as_text(tab):
    page = tab()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("small").first.inner_text().startswith(ODD)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [320] * 3


def test_verdicts_are_guarded_and_become_training_clips(tab, home, tmp_path):
    page = tab()
    press(page, "Space", "n", "y")
    page.locator("select").nth(2).select_option(label="-mid")
    table = save(page, tmp_path)
    assert [(row["fname"], row["label"], row["verdict"]) for row in rows_of(table)] == [
        (ODD, "'-mid", "no"),
        ("'=a.wav", "high", "yes"),
        ("'=a.wav", "low", "'-mid"),
    ]
    train = read(tones(tmp_path / "data", CLASSES), reviews=str(table)).train
    added = train[train["scored"] == 0][["start", "label", "rate"]]
    assert added.to_numpy().tolist() == [[2, "-mid", RATE], [6, "high", RATE]]


def test_a_hit_can_be_corrected_to_a_class_named_no(tab, tmp_path):
    words = ("go", "no", "yes")
    record(tmp_path / "words/a.wav", (0, 2))
    page = tab(search(tmp_path, tmp_path / "words", words))
    page.locator("select").select_option(label="no")
    train = read(tones(tmp_path / "data", words), reviews=str(save(page, tmp_path))).train
    assert train["label"][train["scored"] == 0].tolist() == ["no"]


def test_a_verdict_stays_with_its_own_seasons_recording(tab, tmp_path):
    """Both seasons have a.wav, of one length and with a hit at the same time."""
    tables = []
    for season, hum in (("spring", None), ("autumn", 4)):
        record(tmp_path / season / "a.wav", (0, 2), (None, 2), (hum, 0.01))
        page = tab(search(tmp_path, tmp_path / season))
        expect(page.locator("#count")).to_have_text("0 of 1 reviewed")
        press(page, "Space", "y")
        tables.append(str(save(page, tmp_path / f"{season} review")))
    data, autumn = tones(tmp_path / "data", CLASSES), str(tmp_path / "autumn")

    def reviewed(**options):
        train = read(data, reviews=tables, **options).train
        return sorted(train["path"][train["scored"] == 0])

    assert reviewed(reviewed_audio=autumn) == ["../autumn/a.wav", "../spring/a.wav"]
    (tmp_path / "spring").rename(tmp_path / "moved")
    with pytest.raises(EarmarkError, match="reviewed_audio"):
        reviewed(reviewed_audio=autumn)
    assert reviewed(reviewed_audio=str(tmp_path / "moved")) == ["../autumn/a.wav", "../moved/a.wav"]


def test_the_command_keeps_earlier_rounds_and_odd_paths(tmp_path, monkeypatch):
    out, first = tmp_path / "it's $HOME-round2", tmp_path / "a, [b]: é/verdicts.csv"
    write_json(
        out / "experiment.json",
        {"format": 2, "root": "../data", "classes": [], "folds_given": False},
    )
    first.parent.mkdir()
    first.touch()
    recipe = load_recipe("sketch", [f"data.reviews=['{first}']"])
    (out / "params.yaml").write_text(recipe.resolved(out))
    following = next_round(out)
    assert following.table == "verdicts-2.csv" and NextRound().table == "verdicts.csv"
    monkeypatch.chdir(tmp_path)
    Path(following.table).touch()
    _, _, recipe, _, data, _, new, _, change = shlex.split(following.command)
    assert [data, new] == [str(tmp_path / "data"), str(tmp_path / "it's $HOME-round3")]
    assert load_recipe(recipe, [change]).top.data.reviews == [
        str(first),
        str(tmp_path / "verdicts-2.csv"),
    ]


def test_the_pages_command_trains_again(tab, tmp_path):
    data, out = tones(tmp_path / "my data", each=4), tmp_path / "out"
    members = "members:\n  forest: {notebook: 06_train_mfcc_forest, trees: 5}\n"
    (tmp_path / "forest.yaml").write_text(f"folds: 2\nonly_folds: [1]\n{members}")
    earmark("run", tmp_path / "forest.yaml", "--data", data, "--out", out, "--jobs", 1)
    options = ["--events", tmp_path / "found.csv", "--review", tmp_path / "page.html"]
    earmark("predict", out, data / "test", *options, "--threshold", 0)
    page = tab(tmp_path / "page.html")
    press(page, "Space", "y")
    downloads = save(page, tmp_path / "downloads").parent
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = f"{page.inner_text('#command')} --jobs 1"
    subprocess.run(command, shell=True, cwd=downloads, env=os.environ | {"PATH": path}, check=True)
    clips = rows_of(tmp_path / "out-round2/clips.csv")
    assert [row["scored"] for row in clips if row["split"] == "train"] == ["1"] * 12 + ["0"]
