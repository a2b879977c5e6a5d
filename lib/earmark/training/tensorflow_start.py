"""Starting TensorFlow quietly, with its share of the machine."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from earmark.system import hardware


@contextmanager
def muted_native_logs() -> Iterator[None]:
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


@cache
def start_tensorflow() -> None:
    """Import TensorFlow without its log noise, and give it its share of the cores and the GPU.

    Call it before you import Keras, kapre or TensorFlow. A GPU that doesn't work is left unused.

    Example:
        em.start_tensorflow()
        import keras
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine() == "x86_64":  # TensorFlow leaves its faster kernels off on older CPUs
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    hardware.keep_freed_memory()
    with muted_native_logs():
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        with suppress(RuntimeError):  # the caller has already used TensorFlow: its settings stand
            tf.config.threading.set_intra_op_parallelism_threads(hardware.threads())
            tf.config.threading.set_inter_op_parallelism_threads(min(hardware.threads(), 2))
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
        if not _gpu_works():
            tf.device("/CPU:0").__enter__()  # never left
        tf.constant(0)


def _gpu_works() -> bool:
    """Whether a convolution really runs on a GPU."""
    import tensorflow as tf

    for card in tf.config.get_visible_devices("GPU")[:1]:
        with suppress(tf.errors.OpError), tf.device("/GPU:0"):
            ones = tf.ones((1, 4, 4, 1))
            tf.nn.relu(tf.nn.conv2d(ones, tf.ones((3, 3, 1, 1)), 1, "SAME")).numpy()
            details = tf.config.experimental.get_device_details(card)
            hardware.record_device(details.get("device_name", "GPU"))
            return True
    return False
