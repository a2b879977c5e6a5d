"""Audio encoders in the Hugging Face format, such as AST, Whisper and wav2vec 2.0."""

import math
import warnings
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor

from earmark.errors import EarmarkError
from earmark.transfer.trunk import Trunk

UNUSED_KEYS = ("masked_spec_embed",)
warnings.filterwarnings("ignore", "At least one mel filter")  # AST's published front end has one


class HubEncoder(Trunk):
    """Loads safetensors only, and runs no code that came with the model."""

    def __init__(self, folder: Path, chunk_seconds: float | None = None) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        safe: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **safe)
        self.model, loading = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safe
        )
        if missing := [key for key in loading["missing_keys"] if not key.endswith(UNUSED_KEYS)]:
            raise EarmarkError(
                f"it lacks {len(missing)} of the encoder's weights, such as {missing[0]}"
            )
        self.sample_rate = self.extractor.sampling_rate
        self.chunk_samples = round((chunk_seconds or 10) * self.sample_rate)
        self.hop_samples = self.chunk_samples // 2
        self.shortest = min(self.chunk_samples, self.sample_rate // 2)
        self.width = self.model.config.hidden_size

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off, so that a resumed training repeats an uninterrupted one."""
        return super().train(False)

    def _outputs(self, chunks: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The embedding, and the mean over time of each layer."""
        arrays = list(chunks.cpu().numpy())
        with torch.autocast(chunks.device.type, enabled=False):
            inputs = self.extractor(arrays, sampling_rate=self.sample_rate, return_tensors="pt")
        encoder = self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
        outputs = encoder(**inputs.to(chunks.device), output_hidden_states=True)
        heard = chunks.shape[1] / getattr(
            self.extractor, "n_samples", chunks.shape[1]
        )  # Whisper pads
        layers = [*outputs.hidden_states[1:-1], outputs.last_hidden_state]
        means = [x[:, : math.ceil(x.shape[1] * heard)].mean(dim=1) for x in layers]
        pooled = getattr(outputs, "pooler_output", None)
        return means[-1] if pooled is None else pooled, means

    def forward(self, chunks: Tensor) -> Tensor:
        return self._outputs(chunks)[0]

    def describe(self, chunks: Tensor) -> Tensor:
        """The embedding beside two inner layers, each on one scale."""
        embedding, means = self._outputs(chunks)
        parts = [embedding, means[len(means) // 3], means[2 * len(means) // 3]]
        return torch.cat([torch.nn.functional.layer_norm(x, x.shape[1:]) for x in parts], dim=1)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.extractor.save_pretrained(folder)
