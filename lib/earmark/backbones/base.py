"""What the PyTorch trunks share: their interface, and a mel front end that becomes a graph."""

import numpy as np
import torch
from torch import Tensor, nn

from earmark.data.mel import Mel, fourier_kernel, hann
from earmark.inference.windows import Windows


class Trunk(nn.Module):
    """(windows, samples) to (windows, width)."""

    sample_rate: int
    windows: Windows
    width: int

    def describe(self, samples: Tensor) -> dict[str, Tensor]:
        """The "embedding", and the "features" for a linear head, which may add inner layers."""
        return dict.fromkeys(("embedding", "features"), self(samples))


class MelBands(nn.Module):
    """(windows, samples) to (windows, bands, frames), always in float32.

    The Fourier transform is a convolution by `kernel`, since every ONNX runtime has one.
    """

    kernel: Tensor
    bank: Tensor

    def __init__(
        self,
        kernel: np.ndarray,
        bank: np.ndarray,
        hop: int,
        *,
        power: int = 2,
        centred: bool = True,
    ) -> None:
        super().__init__()
        used = bank.any(axis=1)
        self.hop, self.power, self.margin = hop, power, kernel.shape[1] // 2 * centred
        for name, values in (("kernel", kernel[np.tile(used, 2), None]), ("bank", bank[used].T)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        x, bins = samples[:, None].float(), self.bank.shape[1]
        with torch.autocast(x.device.type, enabled=False):
            x = nn.functional.pad(x, (self.margin, self.margin), "reflect") if self.margin else x
            parts = nn.functional.conv1d(x, self.kernel, stride=self.hop).square()
            power = parts[:, :bins] + parts[:, bins:]
            return self.bank @ (power if self.power == 2 else power.sqrt())


def mel_spectrogram(
    sample_rate: int, *, n_fft: int, hop: int, bands: int, low: float = 0, high: float | None = None
) -> MelBands:
    """Make a PyTorch layer that computes librosa's mel power spectrogram, and converts to ONNX.

    Args:
        sample_rate: In hertz.
        n_fft: The length of the Hann window, in samples.
        hop: The samples between frames. Frames are centred, with reflection at the ends.
        bands: The number of mel bands.
        low, high: Their range in hertz. By default it ends at half the sample rate.

    Returns:
        A module with no weights, from (batch, samples) to (batch, bands, frames).

    Example:
        mel = em.mel_spectrogram(16000, n_fft=512, hop=160, bands=64)
        log_mel = torch.log(mel(samples) + 1e-6)
    """
    bank = Mel(sample_rate, n_fft, hop, bands, low, high).bank
    return MelBands(fourier_kernel(hann(n_fft), n_fft), bank, hop)
