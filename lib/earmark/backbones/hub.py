"""Audio encoders in the Hugging Face format: AST, Whisper, and the wav2vec 2.0 family.

transformers' feature extractors are NumPy, and can't be in a graph. Each family's is written here.
"""

import math
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from earmark.backbones.base import MelBands, Trunk
from earmark.data.mel import fourier_kernel, hann, triangles
from earmark.errors import EarmarkError
from earmark.inference.windows import Windows

UNUSED_KEYS = ("masked_spec_embed",)
MOST_LAYERS = 7
warnings.filterwarnings("ignore", "At least one mel filter")  # AST's published front end has one


class Encoder(Trunk):
    """`longest` is the most seconds that it takes in."""

    longest = math.inf

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.whole, self.extractor = [model], extractor  # in a list, a decoder is no part of this
        self.sample_rate, self.width = extractor.sampling_rate, model.config.hidden_size

    def layers(self, samples: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Each layer's (windows, time, width), input first, and the model's own pooled vector."""
        outputs = self.model(self.front(samples), output_hidden_states=True)
        states = [*outputs.hidden_states[:-1], outputs.last_hidden_state]
        return states, getattr(outputs, "pooler_output", None)

    def front(self, samples: Tensor) -> Tensor:
        if not self.extractor.do_normalize:
            return samples
        centred = samples - samples.mean(dim=1, keepdim=True)
        return centred / (centred.square().mean(dim=1, keepdim=True) + 1e-7).sqrt()

    def save(self, folder: Path) -> None:
        for part in (self.whole[0], self.extractor):
            part.save_pretrained(folder)

    def train(self, mode: bool = True) -> Self:
        """Dropout and masking stay off: a few hundred clips need the pretrained behaviour."""
        return super().train(False)

    def forward(self, samples: Tensor) -> Tensor:
        return self.describe(samples)["embedding"]

    def describe(self, samples: Tensor) -> dict[str, Tensor]:
        """The features are the mean and spread over time of several layers, each on one scale."""
        states, pooled = self.layers(samples)
        parts = []
        for at in np.linspace(0, len(states) - 1, min(len(states), MOST_LAYERS)).round():
            x = nn.functional.layer_norm(states[int(at)], (self.width,))
            mean = x.mean(dim=1, keepdim=True)
            parts += [mean[:, 0], (x - mean).square().mean(dim=1).sqrt()]
        embedding = states[-1].mean(dim=1) if pooled is None else pooled
        return {"embedding": embedding, "features": torch.cat(parts, dim=1)}


class Ast(Encoder):
    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__(model, extractor)
        self.longest = extractor.max_length / 100 + 0.015
        emphasis = np.eye(400) - 0.97 * np.eye(400, k=-1)  # Kaldi's, after it takes the mean away
        emphasis[0, 0] -= 0.97
        kernel = fourier_kernel(np.hanning(400), 512) @ emphasis @ (np.eye(400) - 1 / 400)
        mels = np.log1p(np.linspace(0, self.sample_rate / 2, 257) / 700)
        edges = np.linspace(np.log1p(20 / 700), mels[-1], extractor.num_mel_bins + 2)
        self.mel = MelBands(kernel, triangles(mels, edges), 160, centred=False)

    def front(self, samples: Tensor) -> Tensor:
        own, frames = self.extractor, self.extractor.max_length
        x = self.mel(samples).clamp(min=np.finfo(np.float32).eps.item()).log()
        x = nn.functional.pad(x, (0, frames))[:, :, :frames].transpose(1, 2)
        return (x - own.mean) / (2 * own.std) if own.do_normalize else x


class Whisper(Encoder):
    """The encoder on the window's own length: its table of positions is cut to fit."""

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__(model, extractor)
        self.longest = extractor.chunk_length
        kernel = fourier_kernel(hann(extractor.n_fft), extractor.n_fft)
        self.mel = MelBands(kernel, extractor.mel_filters, extractor.hop_length)

    def front(self, samples: Tensor) -> Tensor:
        x = self.mel(samples)[:, :, :-1].clamp(min=1e-10).log() / math.log(10)
        return (torch.maximum(x, x.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    def layers(self, samples: Tensor) -> tuple[list[Tensor], None]:
        own, gelu = self.model, nn.functional.gelu
        x = gelu(own.conv2(gelu(own.conv1(self.front(samples))))).transpose(1, 2)
        states = [x + own.embed_positions.weight[: x.shape[1]]]
        for layer in own.layers:
            x = layer(states[-1], None)
            states.append(x[0] if isinstance(x, tuple) else x)
        return [*states[:-1], own.layer_norm(states[-1])], None


FAMILIES = {
    "ASTFeatureExtractor": Ast,
    "WhisperFeatureExtractor": Whisper,
    "Wav2Vec2FeatureExtractor": Encoder,
}


def read_encoder(folder: Path) -> Encoder:
    """Loads safetensors only, and runs no code that came with the model."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safe: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **safe)
    if (family := FAMILIES.get(type(extractor).__name__)) is None:
        raise EarmarkError(
            f"Earmark can't embed audio with a {type(extractor).__name__}. It takes AST, Whisper "
            "and the wav2vec 2.0 family, or any embedding model as an ONNX file."
        )
    model, loading = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safe
    )
    if missing := [key for key in loading["missing_keys"] if not key.endswith(UNUSED_KEYS)]:
        raise ValueError(f"it lacks {len(missing)} of the encoder's weights, such as {missing[0]}")
    return family(model, extractor).eval()


def build(folder: Path, chunk_seconds: float | None) -> Encoder:
    encoder = read_encoder(folder)
    if (seconds := chunk_seconds or min(10, encoder.longest)) > encoder.longest:
        raise EarmarkError(
            f"chunk_seconds: this encoder takes at most {encoder.longest:g} s, and would ignore "
            f"the rest of {seconds:g}."
        )
    length = round(seconds * encoder.sample_rate)
    encoder.windows = Windows(length, shortest=min(length, encoder.sample_rate // 2))
    return encoder
