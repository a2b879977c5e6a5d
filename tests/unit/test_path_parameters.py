"""Parameters that name files: where they are found, and what they add to a training's key."""

import os
import shutil

import nbformat
import pytest
from helpers import read, tones

from earmark.pipeline.plan import make_plan
from earmark.pipeline.recipe import load_recipe
from earmark.system import files
from earmark.system.files import content_digest, write_text

PARAMETERS = """out = ""
data = ""
member = ""
fold = 1
seed = 0
sample_rate = 16000
noise = ""
tables: list[str] = []
by_name = {}
default = "default.csv"
crop: Literal["loud", "random"] = "loud"
mode = "fast"
separator = "/"
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return read(tones(tmp_path_factory.mktemp("data"), each=2))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The folder of a recipe and its notebook. The caller is in another."""
    home, new = tmp_path / "home", nbformat.v4.new_code_cell
    cells = [new(PARAMETERS, metadata={"tags": ["parameters"]}), new("mode == 'fast'")]
    write_text(home / "n.ipynb", nbformat.writes(nbformat.v4.new_notebook(cells=cells)))
    (tmp_path / "caller").mkdir()
    monkeypatch.chdir(tmp_path / "caller")
    return home


def first_step(home, dataset, settings="", *changes):
    write_text(home / "r.yaml", f"members:\n  m: {{notebook: n.ipynb, {settings}}}")
    recipe = load_recipe(str(home / "r.yaml"), changes)
    return make_plan(recipe, dataset, home / "out", {}, {}).steps[0]


@pytest.mark.parametrize(
    ("settings", "edited"),
    [
        ("noise: a.wav", "a.wav"),
        ("noise: HOME/a.wav", "a.wav"),
        ("noise: ../../a.wav", "a.wav"),
        ("noise: sounds", "sounds/inner/a.wav"),
        ("tables: [x, a.csv]", "a.csv"),
        ("by_name: {x: a.csv}", "a.csv"),
        ("sweep: {noise: [a.wav, b.wav]}", "a.wav"),
        ("", "default.csv"),
    ],
)
def test_the_content_is_in_the_key(home, dataset, settings, edited):
    found = []
    for content in ("one", "one", "two"):
        write_text(home / edited, content)
        found.append(first_step(home, dataset, settings.replace("HOME", str(home))).key)
    assert found[0] == found[1] != found[2]


def test_a_moved_file_or_experiment_keeps_its_key(home, dataset):
    for name in ("a.wav", "elsewhere/b.wav"):
        write_text(home / name, "same")
    key = first_step(home, dataset, "noise: a.wav").key
    assert first_step(home, dataset, "noise: elsewhere/b.wav").key == key
    assert first_step(shutil.copytree(home, home.parent / "x"), dataset, "noise: a.wav").key == key


def test_set_looks_in_the_callers_folder_and_a_recipe_in_its_own(home, dataset):
    for folder in (home, home.parent / "caller"):
        write_text(folder / "a.wav", folder.name)
    assert first_step(home, dataset, "noise: a.wav").parameters["noise"] == "../../a.wav"
    assert (
        first_step(home, dataset, "", "noise=a.wav").parameters["noise"] == "../../../caller/a.wav"
    )


def test_a_saved_recipe_names_the_same_file(home, dataset):
    write_text(home / "a.wav", "")
    first_step(home, dataset, "tables: [a.wav]")
    write_text(home / "out/params.yaml", load_recipe(str(home / "r.yaml")).resolved(home / "out"))
    (path,) = load_recipe(str(home / "out/params.yaml")).members["m"].settings["tables"]
    assert os.path.samefile(path, home / "a.wav")
    assert str(home) not in (home / "out/params.yaml").read_text()


def test_a_choice_is_no_path_though_a_folder_has_its_name(home, dataset):
    for name in ("loud", "fast"):
        (home / name).mkdir()
    step = first_step(home, dataset, "crop: loud, mode: fast")
    assert [step.parameters[key] for key in ("crop", "mode", "separator")] == ["loud", "fast", "/"]
    assert step.inputs == {}


def test_a_folder_that_holds_out_or_a_loop_has_a_steady_fingerprint(home):
    (home / "loop").symlink_to(home)
    before = content_digest(home, skipped=home / "out")
    for name in ("out/metrics.json", ".DS_Store"):
        write_text(home / name, "")
    assert content_digest(home, skipped=home / "out") == before != content_digest(home)


def test_large_contents_are_read_once(home, monkeypatch):
    expected = content_digest(home)
    monkeypatch.setattr(files, "QUICK_TO_READ", 0)
    assert content_digest(home) == expected
    monkeypatch.setattr(files, "file_digest", None)
    assert content_digest(home) == expected
