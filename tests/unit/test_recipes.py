import json
import math
import re

import pytest
from helpers import ROOT, beeps
from papermill.translators import PythonTranslator
from pydantic_core import to_jsonable_python

from earmark.data.options import DataOptions
from earmark.errors import EarmarkError
from earmark.parameters import checked, declared
from earmark.pipeline.recipe import load_recipe
from earmark.pipeline.sweeps import kind_of, suited
from earmark.readers.reading import read_layout

SHIPPED = sorted(path.stem for path in (ROOT / "params").glob("*.yaml"))


@pytest.mark.parametrize("name", SHIPPED)
def test_a_resolved_recipe_is_the_same_recipe(tmp_path, name):
    recipe = load_recipe(name)
    (tmp_path / "params.yaml").write_text(recipe.resolved(tmp_path))
    assert load_recipe(str(tmp_path / "params.yaml")).resolved(tmp_path) == recipe.resolved(
        tmp_path
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("stesp=3", "Unknown key stesp. Did you mean 'steps'"),
        ("members.logmel.mixup_a=0", "members.logmel.mixup_a. Did you mean 'mixup_alpha'"),
        ("data.colums.label=x", "data.colums. Did you mean 'columns'"),
        ("blends.paper.weights.logmell=1", "Did you mean 'logmel'"),
        ("members.logmell=null", "Unknown key members.logmell. Did you mean 'logmel'"),
        ("waveform-16000.steps=5", "Unknown key waveform-16000. Did you mean 'waveform'"),
        ("steps=many", "members.logmel.steps: should be a valid integer"),
        ("steps=true", "members.logmel.steps: should be a number"),
        ("steps=0", "greater than 0"),
        ("frontend=log-mel", "Did you mean 'logmel'"),
        ("folds=1", "folds: should be greater"),
        ("seed=[a]", "seed"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(EarmarkError, match=re.escape(message)):
        load_recipe("demo", [change])


def test_a_saved_recipe_opens_when_a_blend_names_a_dropped_member(tmp_path):
    recipe = load_recipe("jeong2018", ["members.waveform=null", "only_folds=2"])
    (tmp_path / "params.yaml").write_text(recipe.resolved(tmp_path))
    saved = load_recipe(str(tmp_path / "params.yaml"))
    assert (list(saved.members), saved.top.only_folds) == (["logmel"], [2])
    assert saved.blends == recipe.blends


def test_a_bare_key_reaches_every_member_and_its_pretraining():
    members = load_recipe(
        "demo", ["steps=7", "logmel.learning_rate=1e-3", "members.waveform=null"]
    ).members
    assert (
        [m.settings["steps"] for m in members.values()]
        == [7, 7]
        == [7, members["vgg"].pretrain[1]["steps"]]
    )
    assert members["logmel"].settings["learning_rate"] == 0.001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("folds: 2\nfolds: 3", "line 2.*duplicate"),
        ("members:\n\ta: 1", "line 2"),
        ("", "keys and values"),
        ("members_from: [scratch]\nmembers: {corse: null}", "Did you mean 'coarse'"),
        ("members: {../x: {notebook: 02_train_densenet}}", "use letters"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(EarmarkError, match=message):
        load_recipe(str(tmp_path / "r.yaml"))


@pytest.mark.parametrize("recipe", SHIPPED)
def test_every_shipped_setting_reaches_its_notebook_as_it_is(recipe):
    for member in load_recipe(recipe).members.values():
        sent, received = to_jsonable_python(member.settings), {}
        exec(PythonTranslator.codify(sent), received)
        assert {key: received[key] for key in sent} == json.loads(json.dumps(member.settings))


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        ("em.Fraction", 1, [1.5, -0.1, math.nan, True]),
        ("PositiveInt", 3, [0, 1.5]),
        ("pydantic.NonNegativeFloat", 0, [-1, math.inf, math.nan]),
        ("list[PositiveFloat] | None", [0.5], [[0], [math.inf]]),
        ("float", math.inf, ["much"]),
    ],
)
def test_a_parameter_is_held_to_its_annotation(annotation, good, bad):
    kind = declared(f"x: {annotation} = 1")["x"].kind
    assert checked("x", good, kind) == good
    for value in bad:
        with pytest.raises(EarmarkError, match="x: should"):
            checked("x", value, kind)


@pytest.mark.parametrize(
    ("seconds", "members"), [(0.3, ["detector"]), (1.2, ["yamnet", "detector"])]
)
def test_quick_chooses_its_members_by_the_events(tmp_path, seconds, members):
    kind = kind_of(read_layout(str(beeps(tmp_path, recordings=2, length=seconds)), DataOptions()))
    assert list(suited(load_recipe("quick"), kind).members) == members
    assert len(suited(load_recipe("quick", [f"yamnet.suits={kind}"]), kind).members) == 2
    recipe = suited(load_recipe("quick"), "clips")
    assert (list(recipe.members), recipe.notes) == (["yamnet"], [])


def test_a_notebook_that_samples_events_suits_short_ones_by_default():
    changes = ["detector.suits=null"]
    assert list(suited(load_recipe("quick", changes), "short events").members) == ["detector"]
