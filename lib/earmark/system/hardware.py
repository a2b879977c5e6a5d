"""What this process may really use: cores, memory, GPUs and reduced precision."""

import ctypes
import math
import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
# Idle threads sleep. Those that spin take the cores from their own team on a busy machine.
PASSIVE_WAITING = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "KMP_BLOCKTIME": "0",
    "OPENBLAS_THREAD_TIMEOUT": "4",
}

_device = "CPU"


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.is_file() else []


def _limits(root: Path, *names: str) -> list[list[str]]:
    """The words of the named control files, for this process's control group and those above."""
    own = [line[4:] for line in _words(Path("/proc/self/cgroup")) if line.startswith("0::/")]
    group = Path(own[0] if own else "")
    found = [
        [word for name in names for word in _words(root / level / name)]
        for level in (group, *group.parents)
    ]
    return [words for words in found if words and words[0].isdigit()]


def cores(cgroup: Path = CGROUP) -> int:
    """Usable cores, after CPU affinity and a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits(cgroup, "cpu.max")
    quotas += _limits(cgroup / "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([count or 1, *(math.ceil(int(quota) / int(period)) for quota, period in quotas)])


def memory(cgroup: Path = CGROUP) -> int:
    """Usable bytes of memory, after a container's limit."""
    limits = _limits(cgroup, "memory.max") + _limits(cgroup / "memory", "memory.limit_in_bytes")
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(words[0]) for words in limits)])


def threads() -> int:
    """Threads for one training: the runner's share for it, or else every core."""
    return int(os.environ.get("EARMARK_THREADS") or cores())


@cache
def _nvidia_cards() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.splitlines() if answer.returncode == 0 else []


def gpus() -> list[str]:
    """The visible NVIDIA GPUs, as values for CUDA_VISIBLE_DEVICES."""
    cards = [str(index) for index in range(len(_nvidia_cards()))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not cards:
        return cards
    return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]


@cache
def _cpu_facts() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.is_file() else []
    return {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}


def cpu_has_bf16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. Emulating it is slower than float32."""
    return bool({"avx512_bf16", "amx_bf16"} & set(_cpu_facts().get("flags", "").split()))


def describe() -> str:
    """The processor and memory. A GPU is named only by `device`, once it has done work."""
    cpu = _cpu_facts().get("model name") or platform.machine()
    return f"{cpu}, {cores()} cores, {memory() / 2**30:.0f} GiB"


def record_device(name: str) -> None:
    """Note what this process really trains on: "CPU", or a GPU's name."""
    global _device
    _device = name


def device() -> str:
    return _device


def wait_passively() -> None:
    """Keep the thread pools of libraries that are not yet loaded from spinning."""
    for name, value in PASSIVE_WAITING.items():
        os.environ.setdefault(name, value)


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each large tensor, only to fault it back in a step later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


@cache
def reuse_buffers() -> None:
    """The same for buffers of a clip's size: glibc keeps blocks up to the largest it has freed."""
    bytes(30 * 2**20)
