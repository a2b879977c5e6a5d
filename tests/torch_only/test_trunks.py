"""Published trunks, as modules and as graphs, against upstream's outputs."""

import json
import os

import numpy as np
import onnx
import pytest
import soundfile
import soxr
import torch
import transformers
from cells import run_cells
from helpers import tone, tones
from stand_ins import made_up, save_made_up, tiny_encoder

import earmark as em
from earmark.backbones.loading import open_trunk
from earmark.backbones.onnx_file import floats
from earmark.backbones.yamnet import Yamnet
from earmark.errors import EarmarkError
from earmark.inference.cards import Card
from earmark.inference.ensemble import Ensemble
from earmark.inference.graphs import Graph
from earmark.inference.waves import Wave
from earmark.readers.demo import write_wav
from earmark.tagger import Tagger
from earmark.training.pretrained import frozen_trunk
from earmark.training.ridge import Ridge

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


def reference_input(rate):
    t = np.arange(3 * rate) / rate
    chirp = 0.5 * np.sin(2 * np.pi * (200 * t + 500 * t**2))
    return torch.tensor(chirp + 0.05 * np.random.default_rng(0).standard_normal(len(t))).float()


def test_cnn14_matches_upstream(real, tmp_path):
    reference = json.loads(real("EARMARK_TEST_REFERENCE", "cnn14.json").read_text())
    torch.save(
        {"model": made_up(reference["state_dict_shapes"]), "iteration": 1}, tmp_path / "w.pth"
    )
    graph = frozen_trunk("cnn14", 32000, weights=str(tmp_path / "w.pth"), chunk_seconds=3)
    (tmp_path / "w.pth").unlink()
    assert graph(reference_input(32000)[None].numpy())[0] == pytest.approx(
        reference["embedding"], abs=1e-3
    )
    graph.graph.unlink()


def test_yamnet_matches_upstream(real):
    reference = json.loads(real("EARMARK_TEST_REFERENCE", "yamnet.json").read_text())
    path, patches = (
        str(real("EARMARK_TEST_WEIGHTS", "yamnet.pth")),
        reference_input(16000).unfold(0, 15600, 7680),
    )
    expected = np.array(reference["embedding_mean_over_patches"])
    module = open_trunk("yamnet", weights=path)(patches).detach().numpy()
    assert module.mean(axis=0) == pytest.approx(expected, abs=1e-3)
    graph = frozen_trunk("yamnet", 16000, weights=path).outputs(patches.numpy())["embedding"]
    assert cosines(graph.mean(axis=0), expected) > 0.97


def cosines(a, b):
    return (a * b).sum(axis=-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


@pytest.mark.parametrize("name", ["esc10", "instruments", "birds", "commands"])
def test_yamnet_in_8_bits_is_close_to_the_module_on_real_sound(real, name):
    weights = str(real("EARMARK_TEST_WEIGHTS", "yamnet.pth"))
    trunk, windows = frozen_trunk("yamnet", 16000, weights=weights), []
    for path in sorted(real("EARMARK_TEST_DATA", f"{name}/audio").iterdir())[:160:10]:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        wave = Wave.of(soxr.resample(samples[:, 0], rate, 16000), 16000)
        windows.append(next(trunk.windows.cut(wave)))
    given = trunk.outputs(np.stack(windows))
    with torch.no_grad():
        expected = open_trunk("yamnet", weights=weights).describe(torch.tensor(np.stack(windows)))
    assert cosines(given["features"], expected["features"].numpy()).min() > 0.97
    assert np.median(cosines(given["embedding"], expected["embedding"].numpy())) > 0.97
    assert np.abs(given["speech"] - expected["speech"].numpy()).mean() < 0.05


@pytest.fixture(scope="module")
def made_up_int8(tmp_path_factory):
    path = tmp_path_factory.mktemp("yamnet") / "y.safetensors"
    save_made_up(Yamnet(), path)
    return frozen_trunk("yamnet", 16000, weights=str(path))


def test_yamnet_in_8_bits_is_small_and_cannot_overflow_without_vnni(made_up_int8):
    assert made_up_int8.graph.stat().st_size < 3.6e6
    graph = onnx.load(made_up_int8.graph).graph
    weights = [onnx.numpy_helper.to_array(x) for x in graph.initializer if len(x.dims) > 1]
    levels = [x for x in weights if x.dtype == np.int8]
    assert len(levels) == 24  # the 27 convolutions, less three depthwise ones in float32
    for x in levels:  # depthwise kernels multiply in 32 bits, and the first layer's is not one
        if x is levels[0] or x.shape[1] > 1:
            assert 2 * 255 * int(np.abs(x).max()) < 2**15


def test_a_head_on_yamnets_features_is_saved_in_16_bits_and_gives_the_same_logits():
    random = np.random.default_rng(0)
    features, targets = random.random((30, 6656), "f") + 5, np.eye(3)[np.arange(30) % 3]
    linear = Ridge(features, np.arange(30)).fit(targets, 1e-3)
    graph = linear.to_onnx([], 18).SerializeToString()
    assert len(graph) < 2.1 * linear.weights.size
    assert Graph(graph)({"x": features})["y"] == pytest.approx(linear(features), abs=1e-4)
    assert linear(features) == pytest.approx(targets, abs=0.01)


def test_a_windows_features_do_not_depend_on_its_batch(made_up_int8):
    levels = np.array([[1], [0], [1e-3], [4], [0.1]])
    windows = (levels * np.random.default_rng(0).normal(0, 0.3, (5, 15600))).astype("f")
    alone = np.vstack([made_up_int8(window[None]) for window in windows])
    assert np.isfinite(alone).all() and np.array_equal(made_up_int8(windows), alone)


def test_the_factored_fourier_transform_gives_the_same_spectrogram(made_up_int8):
    model = onnx.load(made_up_int8.graph)
    (name,) = next(node.output for node in model.graph.node if node.op_type == "Log")
    model.graph.output.append(floats(name, "n", 1, 64, 96))
    patches = reference_input(16000).unfold(0, 15600, 15600)
    given = Graph(model.SerializeToString())({"samples": patches.numpy().copy()})[name]
    assert given == pytest.approx(Yamnet().log_mel(patches).mT.numpy(), abs=1e-3)


def test_yamnets_front_end_is_googles():
    sine = torch.sin(2 * np.pi * 1000 * torch.arange(15600).double() / 16000).float()
    bands = Yamnet().log_mel(sine[None])[0, 0, 0, 18:21].exp() + 0.009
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
            open_trunk("yamnet", weights=str(tmp_path / "w.pth"))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(EarmarkError, match="Did you mean 'yamnet'"):
        open_trunk("YAMNET")


@pytest.mark.parametrize("family", ["ast", "whisper", "wav2vec"])
def test_a_hub_encoders_graph_is_transformers_own(tmp_path, family):
    model, extractor = tiny_encoder(family, tmp_path)
    seconds = {"ast": 0.415, "whisper": 30, "wav2vec": 0.7}[family]
    samples = tone(500, seconds).astype("f")
    outputs = (model.encoder if family == "whisper" else model)(
        **extractor(samples, sampling_rate=16000, return_tensors="pt")
    )
    expected = outputs.pooler_output if family == "ast" else outputs.last_hidden_state.mean(dim=1)
    graph = frozen_trunk(str(tmp_path), 16000, chunk_seconds=30 if family == "whisper" else None)
    assert graph.outputs(samples[None])["embedding"] == pytest.approx(
        expected.detach().numpy(), abs=2e-3
    )
    if family != "wav2vec":
        with pytest.raises(EarmarkError, match="would ignore the rest"):
            open_trunk(str(tmp_path), chunk_seconds=31)


def test_a_hub_model_that_cannot_embed_is_refused_as_it_loads(tmp_path):
    transformers.ClapConfig().save_pretrained(tmp_path)
    transformers.ClapFeatureExtractor().save_pretrained(tmp_path)
    with pytest.raises(EarmarkError, match="can't embed audio with a ClapFeatureExtractor"):
        open_trunk(str(tmp_path))


def probe(tmp_path, data=None, **parameters):
    data = data or tones(tmp_path / "data")
    own = run_cells(
        "07", data=str(data), out=str(tmp_path / "out"), **{"speech_trunks": []} | parameters
    )
    return own, own["run"].scores()["accuracy"].iloc[0]


def stand_in(path, length, batch):
    """A graph with Perch's names: each fifth of a window's power in 16 bands, after other outputs."""
    times = np.arange(64) * np.linspace(0.02, 0.6, 16)[:, None, None]
    nodes = [
        ("Unsqueeze", ["inputs", "one"], "x", {}),
        ("Conv", ["x", "w"], "bands", {"strides": [64]}),
        ("Abs", ["bands"], "sizes", {}),
    ]
    nodes += [
        ("Transpose", ["sizes"], "embedding", {"perm": [0, 2, 1]}),
        ("ReduceMax", ["inputs"], "peak", {"axes": [1]}),
    ]
    weights = {"one": np.array([1]), "w": np.cos(times).astype("f")}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, given, [made], **more) for op, given, made, more in nodes],
        "stand-in",
        [onnx.helper.make_tensor_value_info("inputs", 1, [batch, length])],
        [
            onnx.helper.make_tensor_value_info(name, 1, shape)
            for name, shape in (("peak", [batch, 1]), ("embedding", [batch, None, 16]))
        ],
        [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    onnx.save(
        onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8
        ),
        path,
    )
    return str(path)


@pytest.mark.parametrize("batch", [1, "n"])
def test_any_onnx_model_is_a_trunk(tmp_path, batch):
    path = stand_in(tmp_path / "mine.onnx", 3200, batch)
    assert probe(tmp_path, trunk=path, chunk_seconds=0.2)[1] == 1
    with pytest.raises(EarmarkError, match="Check sample_rate and chunk_seconds"):
        frozen_trunk(path, 16000, chunk_seconds=1)


def classifier_file(path):
    """Like BirdNET's file, its only output is logits. Its large head reads the tensor "pooled"."""
    random = np.random.default_rng(0)
    weights = {"body": random.normal(size=(800, 16)), "head": random.normal(size=(16, 50_000))}
    nodes = [
        onnx.helper.make_node("MatMul", ["audio", "body"], ["hidden"]),
        onnx.helper.make_node("Relu", ["hidden"], ["pooled"]),
        onnx.helper.make_node("MatMul", ["pooled", "head"], ["logits"]),
    ]
    ends = [[floats(name, "n", width)] for name, width in (("audio", 800), ("logits", 50_000))]
    values = [onnx.numpy_helper.from_array(x.astype("f"), name) for name, x in weights.items()]
    graph = onnx.helper.make_graph(nodes, "classifier", *ends, values)
    opsets = [onnx.helper.make_opsetid("", 13)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return weights["body"]


def test_a_named_tensor_is_taken_and_the_head_is_cut_off(tmp_path):
    body, path = classifier_file(tmp_path / "net.onnx"), str(tmp_path / "net.onnx")
    default = frozen_trunk(path, 8000, chunk_seconds=0.1)
    assert "tensor 'logits'" in default.note and "embedding_tensor=pooled" in default.note
    named = frozen_trunk(path, 8000, chunk_seconds=0.1, embedding_tensor="pooled")
    samples = tone(500, 0.1, 8000).astype("f")[None]
    assert named(samples) == pytest.approx(np.maximum(samples @ body, 0), abs=1e-3)
    assert named.graph.stat().st_size < default.graph.stat().st_size / 20
    with pytest.raises(EarmarkError, match="Did you mean 'pooled'"):
        frozen_trunk(path, 8000, chunk_seconds=0.1, embedding_tensor="pool")


@pytest.mark.parametrize(
    "name", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "test_resnet", "test_convnext"]
)
def test_a_timm_backbone_takes_a_spectrogram_of_any_size(name):
    backbone = em.timm_backbone(f"timm/{name}", channels=2, size=(200, 48), pretrained=False)
    batch, features, rows, columns = backbone(torch.zeros(3, 2, 200, 48)).shape
    assert batch == 3 and features > rows > columns > 0


def test_noise_makes_few_known_clips_unfamiliar_and_lets_no_others_in(real, tmp_path):
    data, weights = real("EARMARK_TEST_DATA"), str(real("EARMARK_TEST_WEIGHTS", "yamnet.pth"))
    own, _ = probe(tmp_path, data / "instruments", weights=weights, speeds=[1])
    run, random = own["run"], np.random.default_rng(1)
    model = Tagger(Ensemble(Card.read(run.folder), threads=1))
    clean = [wave.normalised() for wave in run.held_out.waves()]
    noisy = [(x + random.normal(0, x.std() / 10**0.5, len(x))).astype("f") for x in clean]
    scores = model.predict(noisy, 16000).to_numpy()
    right = scores.argmax(axis=1) == run.held_out.targets.argmax(axis=1)
    assert (scores[right].sum(axis=1) > 0.5).mean() > 0.5
    others = [*sorted((data / "esc10/audio").iterdir())[::10], random.normal(0, 0.1, 48000)]
    scores = model.predict(others, 16000).to_numpy()
    assert (scores.sum(axis=1) > 0.5).mean() < 0.05


def test_perch_scales_each_window_to_a_quarter(tmp_path, monkeypatch):
    monkeypatch.setenv("EARMARK_WEIGHTS", str(tmp_path))
    stand_in(tmp_path / "perch_v2.onnx", 160000, "n")
    samples = tone(500, 5, 32000).astype("f")[None]
    plain = frozen_trunk(str(tmp_path / "perch_v2.onnx"), 32000, chunk_seconds=5)
    expected = plain(0.25 * samples / np.abs(samples).max())
    assert frozen_trunk("perch", 32000)(np.vstack([samples, 7 * samples])) == pytest.approx(
        np.vstack([expected] * 2), rel=1e-3
    )
    assert probe(tmp_path, trunk="perch", sample_rate=32000)[1] == 1


def test_the_probe_slows_ultrasound_down_and_says_what_it_went_without(tmp_path, monkeypatch):
    for number in range(30):
        hertz = (25_000, 33_000, 40_000)[number % 3]
        write_wav(
            tmp_path / f"data/{hertz}/{number}.wav", tone(hertz, 0.1, 192_000, number), 192_000
        )
    save_made_up(Yamnet(), tmp_path / "y.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    own, accuracy = probe(
        tmp_path,
        tmp_path / "data",
        weights=str(tmp_path / "y.safetensors"),
        speech_trunks=["nobody/nothing"],
        good_enough=0,
    )
    assert accuracy == 1 and [model.sample_rate for model in own["models"]] == [192_000]
    assert not own["run"].optional_trunk("nobody/nothing", 16000)
    assert own["run"].finish(own["models"])["went_without"] == ["nobody/nothing"]


def test_speech_goes_to_whisper(real, tmp_path):
    commands, weights = (
        real("EARMARK_TEST_DATA", "commands"),
        real("EARMARK_TEST_WEIGHTS", "yamnet.pth"),
    )
    (tmp_path / "data").mkdir()
    (tmp_path / "data/audio").symlink_to(commands / "audio")
    rows = (commands / "train.csv").read_text().splitlines()
    kept = [row for row in rows if row.split(",")[1] in ("label", "up", "down", "left", "yes")]
    (tmp_path / "data/train.csv").write_text("\n".join(kept))
    encoder = str(real("EARMARK_TEST_ENCODER"))
    own, accuracy = probe(
        tmp_path, tmp_path / "data", weights=str(weights), speech_trunks=[encoder]
    )
    if own["run"].went_without:
        pytest.skip("the hub can't be reached")
    assert next(iter(own["heads"])).name == encoder and accuracy >= 0.95
