"""Starting TensorFlow quietly, with its share of the machine."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from earmark.system import hardware


@contextmanager
def _muted_native_logs() -> Iterator[None]:
    """TensorFlow's C++ start-up writes to stderr before any log level applies."""
    sys.stderr.flush()
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


def start() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine() == "x86_64":  # TensorFlow leaves its faster kernels off on older CPUs
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    hardware.keep_freed_memory()
    with _muted_native_logs():
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        with suppress(RuntimeError):  # the caller has already used TensorFlow: its settings stand
            tf.config.threading.set_intra_op_parallelism_threads(hardware.threads())
            tf.config.threading.set_inter_op_parallelism_threads(min(hardware.threads(), 2))
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
        tf.constant(0)


def on_gpu() -> bool:
    import tensorflow as tf

    return bool(tf.config.list_logical_devices("GPU"))


def training_dtype(precision: str) -> str:
    """What "auto" means here: bfloat16 where the hardware multiplies it natively."""
    import tensorflow as tf

    if precision != "auto":
        return precision
    cards = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    ampere = [card.get("compute_capability", (0,))[0] >= 8 for card in cards]
    return "bfloat16" if (all(ampere) if ampere else hardware.cpu_has_bf16()) else "float32"
