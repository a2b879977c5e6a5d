"""Starting PyTorch with its share of the machine."""

from contextlib import AbstractContextManager
from functools import cache

import torch

from earmark.system import hardware


@cache
def device() -> torch.device:
    hardware.keep_freed_memory()
    torch.set_num_threads(hardware.threads())
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def training_precision(precision: str) -> AbstractContextManager[object]:
    """Autocast to bfloat16, which "auto" does only where the hardware multiplies it natively."""
    on_gpu = device().type == "cuda"
    native = torch.cuda.is_bf16_supported(False) if on_gpu else hardware.cpu_has_bf16()
    reduced = native if precision == "auto" else precision == "bfloat16"
    return torch.autocast(device().type, torch.bfloat16, enabled=reduced)
