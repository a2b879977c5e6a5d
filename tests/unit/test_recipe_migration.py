"""Recipes that were written for earlier releases."""

import pytest
from helpers import ROOT
from ruamel.yaml import YAML

from earmark.errors import EarmarkError
from earmark.migration import recipes
from earmark.migration.recipes import CLIP_CNN, DENSENET, DETECTOR, FAST_DENSENET, OLD_CNN, PROBE
from earmark.pipeline.notebook_file import read_notebook
from earmark.pipeline.recipe import load_recipe

# The parameters of release 0.2, with their defaults, as a stored params.yaml lists them.
OLD_02 = """notebook: 02_train_densenet, frontend: logmel, n_fft: 1024, hop: 512, bands: 64,
noise_floor: 0.0, stem_filters: 15, stem_stride: 1, contrast_stem: false, widths: [16, 32, 64],
squeeze_excite: true, heads: 8, batch_size: 16, balanced: true, crop_samples: 16384, crops: random,
mixup_alpha: 0.4, random_gain: true, mix: waveforms, stretch: 0.0, band_shift: 0.0, equalise_db: 0.0,
mask_ratio: 0.8, mask_warmup: 0.2, vet_labels: false, steps: 200, steps_per_clip: 0.0, optimiser: adam,
learning_rate: 0.004, schedule: cosine, weight_decay: 0.0, validation_share: 0.1, validate_every: 50,
checkpoint_seconds: 20.0, precision: auto, inference: whole, refit_heads: false"""
OLD_08 = """notebook: 08_train_spectrogram_cnn, band: null, hop_seconds: null, bands: 48, frames: 192,
backbone: '', pretrained: true, widths: [16, 32, 48], context: 96, dilations: [1, 2, 4, 8], dropout: 0.1,
pooling: attention, clip_pooling: mean, stretch: 0.15, band_shift: 1.0, equalise_db: 4.0, mix: 0.2,
noise: 0.5, mask_bands: 0.15, mask_frames: 0.03, loss: bce, focal_gamma: 2.0, balanced: false,
batch_size: 16, steps: 300, steps_per_clip: 0.0, optimiser: muon, learning_rate: 0.005,
weight_decay: 0.1, checkpoint_seconds: 20.0, precision: auto"""
OLD_COARSE = """notebook: 02_train_densenet, n_fft: 2048, hop: 1280, crop_samples: 81920,
noise_floor: 0.001, contrast_stem: true, stem_stride: 2, widths: [32, 64, 128], batch_size: 16,
crops: loud, mix: spectra, random_gain: false, stretch: 0.1, band_shift: 1.5, equalise_db: 2,
mask_ratio: null, vet_labels: true, steps: 100000, steps_per_clip: 6.5, optimiser: muon,
learning_rate: 0.003, weight_decay: 0.2, validation_share: 0, inference: windows, refit_heads: true"""


def member(text):
    return YAML(typ="safe").load(f"{{{text}}}")


def defaults_of(name):
    path = ROOT / f"notebooks/{name}.ipynb"
    parameters = read_notebook(path).parameters if path.exists() else {}
    return {key: own.default for key, own in parameters.items()}


def migrated(given, stated_format=None, has_events=False, parameters_of=defaults_of):
    options = {"stated_format": stated_format, "has_events": has_events}
    return recipes.migrate_member("m", given, **options, parameters_of=parameters_of)


def changed(old, new):
    """The old settings that the new member doesn't train with."""
    retired = recipes.OLD["notebooks"][new["notebook"]]
    now = retired["fixed"] | defaults_of(new["notebook"]) | new
    return {key for key in set(old) - {"notebook", *retired["ignored"]} if now[key] != old[key]}


@pytest.mark.parametrize("filled_in", [False, True])
@pytest.mark.parametrize(
    ("defaults", "text", "has_events", "notebook"),
    [
        (OLD_02, "notebook: 02_train_densenet", False, DENSENET),
        (OLD_02, OLD_COARSE, False, FAST_DENSENET),
        (OLD_08, "notebook: 08_train_spectrogram_cnn, loss: focal", False, CLIP_CNN),
        (OLD_08, "notebook: 08_train_spectrogram_cnn, steps: 1200", True, DETECTOR),
    ],
    ids=["paper", "scratch", "clips", "events"],
)
def test_an_old_member_keeps_every_value(defaults, text, has_events, notebook, filled_in):
    old = member(defaults) | member(text)
    new, notes = migrated(old if filled_in else member(text), has_events=has_events)
    assert (new["notebook"], notes) == (notebook, [])
    assert set(new) <= {"notebook", *defaults_of(notebook)}
    assert not changed(old, new)


def test_old_defaults_outlive_the_fast_notebooks_and_the_rest_is_named():
    new, (note,) = migrated({"notebook": DENSENET, "mix": "spectra"})
    lost = changed(member(OLD_02) | {"mix": "spectra"}, new)
    assert lost == {"random_gain", "mask_ratio", "validation_share", "inference"}
    assert all(key in note for key in lost)


def test_a_sweep_over_a_retired_parameter_is_refused():
    with pytest.raises(EarmarkError, match="no parameter stretch"):
        migrated({"notebook": OLD_CNN, "sweep": {"stretch": [0, 0.3]}})


@pytest.mark.parametrize("text", [OLD_08, OLD_COARSE], ids=["08", "02"])
def test_a_users_own_notebook_of_an_old_name_is_left_alone(text):
    own = member(OLD_02) | member(OLD_08)
    assert migrated(member(text), parameters_of=lambda name: own) == (member(text), [])


def test_only_format_1_turns_a_probe_into_fine_tuning(tmp_path):
    path, rest = tmp_path / "r.yaml", f"members: {{m: {{notebook: {PROBE}, mode: finetune}}}}"
    path.write_text(f"format: 1\n{rest}")
    spec = load_recipe(str(path)).members["m"]
    assert (spec.notebook_name, spec.settings["mode"]) == ("03_train_transfer", "finetune")
    for first_line in ("format: 2", ""):
        path.write_text(f"{first_line}\n{rest}")
        with pytest.raises(EarmarkError, match=r"Unknown key members\.m\.mode"):
            load_recipe(str(path))


def test_a_ridge_head_of_format_1_becomes_a_probe():
    old = member("notebook: 03_train_transfer, trunk: yamnet, mode: frozen, head: ridge, steps: 5")
    new = migrated(old, stated_format=1)[0]
    assert (new["notebook"], new["penalty"], new["speeds"]) == (PROBE, 0.05, [1])
    assert set(new) <= {"notebook", *defaults_of(PROBE)}
    assert migrated(old | {"trunk": "vgg"})[0]["hidden"] == []


def test_set_takes_old_keys(tmp_path):
    changes = ["mix=spectra", "validation_share=0", "coarse.inference=windows"]
    plain, changed = (load_recipe("scratch", own).members["coarse"] for own in ([], changes))
    assert changed.settings == plain.settings
    (tmp_path / "r.yaml").write_text(f"members: {{m: {{notebook: {OLD_CNN}}}}}")
    spec = load_recipe(str(tmp_path / "r.yaml"), ["steps=7", "stretch=0.15"]).members["m"]
    assert (spec.notebook_name, spec.settings["steps"]) == (CLIP_CNN, 7)
