"""Which GPUs a framework can really use. One that nvidia-smi lists may still be of no use to it."""

import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from earmark.system import hardware

# A convolution, since that needs both the build's own kernels and cuDNN.
TRIALS = {
    "torch": """import torch
ones = torch.ones(1, 1, 4, 4, device="cuda")
torch.nn.functional.conv2d(ones, ones).sum().item()""",
    "tensorflow": """import tensorflow as tf
tf.config.experimental.set_memory_growth(tf.config.list_physical_devices("GPU")[0], True)
tf.config.set_soft_device_placement(False)
with tf.device("/GPU:0"):
    tf.nn.conv2d(tf.ones((1, 4, 4, 1)), tf.ones((2, 2, 1, 1)), 1, "VALID").numpy()""",
}
TRIAL_SECONDS = 600


def _works(framework: str, gpu: str) -> bool:
    try:
        subprocess.run(
            [sys.executable, "-P", "-c", TRIALS[framework]],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            capture_output=True,
            timeout=TRIAL_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        return False
    return True


def usable_gpus(frameworks: Iterable[str]) -> dict[str, list[str]]:
    """For each framework, the visible GPUs on which it completes an operation."""
    listed, usable = hardware.gpus(), {}
    with ThreadPoolExecutor() as threads:
        for framework in frameworks:
            works = threads.map(_works, [framework] * len(listed), listed)
            usable[framework] = [gpu for gpu, good in zip(listed, works, strict=True) if good]
    return usable
