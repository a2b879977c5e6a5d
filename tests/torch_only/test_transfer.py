import json
import os
import sys
import zlib

import librosa
import numpy as np
import pytest
import torch
import transformers
from helpers import read, tone, tones

from earmark.data.waves import Wave
from earmark.errors import EarmarkError
from earmark.training.batches import batches, draw_rows, wave_crops
from earmark.transfer.embeddings import Embeddings, embed
from earmark.transfer.fit import TorchLearner
from earmark.transfer.model import Ensemble, Head, Model, classifier, ridge_head
from earmark.transfer.trunks import open_trunk
from earmark.transfer.vgg import Vgg
from earmark.transfer.yamnet import Yamnet


def reference_input(rate):
    t = np.arange(3 * rate) / rate
    chirp = 0.5 * np.sin(2 * np.pi * (200 * t + 500 * t**2))
    return torch.tensor(chirp + 0.05 * np.random.default_rng(0).standard_normal(len(t))).float()


def narrow_vgg():
    return open_trunk("vgg", mode="scratch", sample_rate=16000, widths=[4] * 5 + [8])


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    dataset = read(tones(tmp_path_factory.mktemp("data"), each=4))
    return dataset.split(dataset.train, 16000)


def test_the_vgg_has_the_reports_shape_and_librosas_features():
    with torch.device("meta"):
        full = Vgg([64, 128, 256, 512, 1024, 2048])
        assert full.network(torch.zeros(2, 1, 40, 100)).shape == (2, 2048)
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in full.layers) == 12
    samples = tone(700, 1).astype("f")
    mel = librosa.feature.melspectrogram(
        y=samples, sr=16000, n_fft=256, hop_length=160, n_mels=40, pad_mode="reflect"
    )
    ours = narrow_vgg().network.features(torch.tensor(samples[None]))[0, 0].numpy()
    assert ours == pytest.approx(np.log(mel[:, :100] + 1e-6), abs=1e-2)


def test_cnn14_matches_upstream(real, tmp_path):
    reference = json.loads(real("EARMARK_TEST_REFERENCE", "cnn14.json").read_text())
    state = {}
    for key, shape in reference["state_dict_shapes"].items():
        u = np.random.default_rng(zlib.crc32(key.encode())).uniform(-1, 1, shape)
        if len(shape) > 1:
            value = u * np.sqrt(6 / np.prod(shape[1:]))
        elif key.endswith((".weight", "running_var")):
            value = (1 + 0.2 * u) * (400 if key == "bn0.running_var" else 1)
        else:
            value = 0.1 * u
        state[key] = torch.tensor(value, dtype=torch.float32 if shape else torch.int64)
    torch.save({"model": state, "iteration": 1}, tmp_path / "w.pth")
    trunk = open_trunk(
        "cnn14", mode="frozen", sample_rate=32000, weights=str(tmp_path / "w.pth")
    ).network
    (tmp_path / "w.pth").unlink()
    with torch.no_grad():
        assert trunk(reference_input(32000)[None])[0].numpy() == pytest.approx(
            reference["embedding"], abs=1e-3
        )
    assert next(embed(trunk, [Wave.of(np.zeros(640, "f"))], described=False)).vectors().shape == (
        1,
        2048,
    )


def test_yamnet_matches_upstream(real):
    reference = json.loads(real("EARMARK_TEST_REFERENCE", "yamnet.json").read_text())
    path = real("EARMARK_TEST_WEIGHTS", "yamnet.pth")
    trunk = open_trunk("yamnet", mode="frozen", sample_rate=16000, weights=str(path)).network
    with torch.no_grad():
        embedded = trunk(reference_input(16000).unfold(0, 15600, 7680))
    assert len(embedded) == reference["patches"]
    assert embedded.mean(0).numpy() == pytest.approx(
        reference["embedding_mean_over_patches"], abs=1e-3
    )


def test_yamnets_front_end_is_googles():
    sine = torch.sin(2 * np.pi * 1000 * torch.arange(15600).double() / 16000).float()
    bands = Yamnet().features(sine[None])[0, 0, 0, 18:21].exp() + 0.009
    assert bands.log().numpy() == pytest.approx([2.693003, 4.811118, 4.775044], abs=1e-4)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_weights_are_refused_and_never_run(tmp_path):
    partial = dict(list(Yamnet().state_dict().items())[:-6])
    for content in ({"model": Trap(tmp_path / "ran")}, partial):
        torch.save(content, tmp_path / "w.pth")
        with pytest.raises(EarmarkError, match="does not hold usable yamnet weights"):
            open_trunk("yamnet", mode="frozen", sample_rate=16000, weights=str(tmp_path / "w.pth"))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(EarmarkError, match="needs pretraining"):
        open_trunk("vgg", mode="frozen", sample_rate=16000)


def test_a_frozen_trunk_does_not_change_and_runs_once(split):
    trunk, calls = narrow_vgg(), []
    before = {key: value.clone() for key, value in trunk.network.state_dict().items()}
    trunk.network.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        head, embeddings = classifier([8, 8, 3]), Embeddings(trunk, described=False)
        first = head[0].weight.clone()
        examples = batches(split, draw_rows(split, size=4, balanced=True), embeddings.crops(split))
        TorchLearner(head, None, multilabel=False).step(examples(np.random.default_rng(0)), 0.1, 0)
        assert not head[0].weight.equal(first)
    assert len(calls) == len(split)
    assert all(value.equal(before[key]) for key, value in trunk.network.state_dict().items())


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
def test_a_restored_learner_continues_exactly(split, optimiser):
    examples = batches(
        split, draw_rows(split, size=4, balanced=True), wave_crops(split, samples=16000)
    )
    first, second = (
        TorchLearner(
            classifier([8, 3]), narrow_vgg().network, multilabel=False, optimiser=optimiser
        )
        for _ in "12"
    )
    first.step(examples(np.random.default_rng(0)), 0.01, 0)
    second.restore(*first.state())
    for learner in (first, second):
        learner.step(examples(np.random.default_rng(1)), 0.01, 0.5)
    assert all((a == b).all() for a, b in zip(first.state()[0], second.state()[0], strict=True))


def probe_and_reload(trunk, split, folder):
    embeddings = Embeddings(trunk, described=True)
    model = Model(
        trunk,
        Head(ridge_head(embeddings, split[:9], penalty=0.05), True, False, "mean"),
        embeddings,
    )
    scores = model.predict(split[9:])["mean"]
    assert (scores.argmax(axis=1) == split.targets[9:].argmax(axis=1)).all()
    folder = folder / "members/m/fold1"
    reloaded = Ensemble([(folder, model.save(folder))]).scores(list(split[9:].waves()), None)
    assert reloaded[0] == pytest.approx(scores, abs=1e-3)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_a_small_ast_from_a_folder(split, tmp_path):
    torch.manual_seed(0)
    config = transformers.ASTConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        max_length=40,
    )
    published, extractor = (
        transformers.ASTForAudioClassification(config).eval(),
        transformers.ASTFeatureExtractor(max_length=40),
    )
    for part in (published, extractor):
        part.save_pretrained(tmp_path / "ast")
    trunk = open_trunk(str(tmp_path / "ast"), mode="frozen", sample_rate=16000)
    samples = tone(500).astype("f")
    inputs = extractor(samples, sampling_rate=16000, return_tensors="pt")
    expected = published.audio_spectrogram_transformer(**inputs).pooler_output
    assert torch.allclose(trunk.network(torch.tensor(samples[None])), expected, atol=1e-5)
    probe_and_reload(trunk, split, tmp_path)
    before = [weight.clone() for weight in trunk.network.parameters()]
    examples = batches(
        split, draw_rows(split, size=3, balanced=True), wave_crops(split, samples=6400)
    )
    TorchLearner(classifier([32, 3]), trunk.network, multilabel=False).step(
        examples(np.random.default_rng(0)), 0.1, 0
    )
    assert not all(map(torch.equal, before, trunk.network.parameters()))
    assert "tensorflow" not in sys.modules


def test_a_real_encoder_from_the_hub(real, split, tmp_path):
    try:
        trunk = open_trunk(str(real("EARMARK_TEST_ENCODER")), mode="frozen", sample_rate=16000)
    except EarmarkError as error:
        if "Couldn't get" not in str(error):
            raise
        pytest.skip("the hub can't be reached")
    probe_and_reload(trunk, split, tmp_path)
