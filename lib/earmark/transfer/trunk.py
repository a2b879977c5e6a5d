"""What every trunk offers: chunks of audio in, one vector per chunk out."""

import torch
from torch import Tensor, nn


class Trunk(nn.Module):
    """Clips are cut into `chunk_samples` every `hop_samples`, after padding up to `shortest`."""

    sample_rate: int
    chunk_samples: int
    hop_samples: int
    shortest: int
    width: int

    def features(self, chunks: Tensor) -> Tensor:
        """The front end: (chunks, samples) to the network's input."""
        raise NotImplementedError

    def network(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, chunks: Tensor) -> Tensor:
        """(chunks, samples) to (chunks, width). The front end is always float32."""
        with torch.autocast(chunks.device.type, enabled=False):
            features = self.features(chunks)
        return self.network(features)

    def describe(self, chunks: Tensor) -> Tensor:
        """What a linear head reads. A trunk may add its inner layers to its embedding."""
        return self.forward(chunks)


class MelPower(nn.Module):
    """(chunks, samples) to (chunks, frames, bands), centred by reflection, on librosa's bank."""

    bank: Tensor

    def __init__(
        self, rate: int, n_fft: int, hop: int, bands: int, low: float, high: float
    ) -> None:
        import librosa  # slow to import, and YAMNet has its own bank

        super().__init__()
        self.n_fft, self.hop = n_fft, hop
        bank = librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=bands, fmin=low, fmax=high)
        self.register_buffer("bank", torch.tensor(bank.T), persistent=False)

    def forward(self, chunks: Tensor) -> Tensor:
        window = torch.hann_window(self.n_fft, device=chunks.device)
        spectra = torch.stft(chunks, self.n_fft, self.hop, window=window, return_complex=True)
        return (spectra.real.square() + spectra.imag.square()).mT @ self.bank
