"""Weights that need no download: made up by a formula, or tiny and random."""

import zlib

import numpy as np


def made_up(shapes):
    """A PyTorch state for these shapes by key, which is the same on every machine."""
    import torch

    state = {}
    for key, shape in shapes.items():
        u = np.random.default_rng(zlib.crc32(key.encode())).uniform(-1, 1, shape)
        if len(shape) > 1:
            value = u * np.sqrt(6 / np.prod(shape[1:]))
        elif key.endswith((".weight", "running_var")):
            value = (1 + 0.2 * u) * (400 if key == "bn0.running_var" else 1)
        else:
            value = 0.1 * u
        state[key] = torch.tensor(value, dtype=torch.float32 if len(shape) else torch.int64)
    return state


def save_made_up(module, path):
    import safetensors.torch

    shapes = {k: tuple(v.shape) for k, v in module.state_dict().items() if "classifier" not in k}
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(made_up(shapes), path)


def tiny_encoder(family, folder):
    """Save a two-layer encoder in the Hugging Face format. Gives it and its feature extractor."""
    import torch
    import transformers as t

    torch.manual_seed(0)
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    if family == "ast":
        parts = (
            t.ASTModel(t.ASTConfig(max_length=40, **sizes)),
            t.ASTFeatureExtractor(max_length=40),
        )
    elif family == "whisper":
        sizes = {
            f"{part}_{key}": n
            for part in ("encoder", "decoder")
            for key, n in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 8))
        }
        tokens = dict.fromkeys(
            ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0
        )
        config = t.WhisperConfig(d_model=8, vocab_size=4, max_target_positions=4, **sizes, **tokens)
        parts = t.WhisperModel(config), t.WhisperFeatureExtractor()
    else:
        config = t.Wav2Vec2Config(
            conv_dim=(8,) * 7, num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, **sizes
        )
        parts = t.Wav2Vec2Model(config), t.Wav2Vec2FeatureExtractor()
    for part in parts:
        part.save_pretrained(folder)
    return parts[0].eval(), parts[1]
