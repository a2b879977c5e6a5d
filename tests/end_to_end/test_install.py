"""Each install that the manual offers can be resolved."""

import json
import re
import subprocess
import sys

import pytest
from environments import needs_index, run
from helpers import ROOT

from earmark.commands.export import PACKAGES

SAME_PATHS = ("nvidia-cudnn", "nvidia-nccl", "nvidia-nvshmem")  # in CUDA 12 and 13


def resolved(*requirements, options=(), cwd=ROOT):
    """The names of the packages that uv would install on Linux."""
    if not (uv := ROOT / ".uv/bin/uv").exists():
        pytest.skip("needs the uv that `make install` fetches")
    command = [uv, "pip", "compile", "-", "--quiet", "--python", sys.executable, *options]
    command += ["--python-platform", "x86_64-manylinux_2_28"]
    return set(
        re.findall(r"(?m)^([\w-]+)==", run(*command, input="\n".join(requirements), cwd=cwd))
    )


def swapped(target, folder):
    """What the Makefile's `target` leaves installed."""
    rules = re.findall(rf"(?m)^{target}: (OLD|NEW) := (.*)$", (ROOT / "Makefile").read_text())
    (folder / "replaced.txt").write_text(dict(rules)["OLD"].replace(" ", "\n"))
    (folder / "gpu.txt").write_text(dict(rules)["NEW"])
    options = ["--excludes", folder / "replaced.txt", "--overrides", folder / "gpu.txt"]
    return resolved(".", dict(rules)["NEW"], options=options)


def cuda_of(packages):
    return sorted(name.rpartition("-")[2] for name in packages if name.startswith(SAME_PATHS))


@needs_index
def test_the_plain_install_gives_pytorch_its_cuda():
    assert cuda_of(resolved(".[timm,cluster]")) == ["cu13"] * 3


@needs_index
def test_tensorflows_install_has_only_its_own_cuda_on_the_shared_paths(tmp_path):
    packages = swapped("gpu-tensorflow", tmp_path)
    assert cuda_of(packages) == ["cu12"] * 3 and "torch" in packages


@needs_index
def test_onnx_runtimes_install_replaces_the_cpu_build(tmp_path):
    packages = swapped("gpu-onnx", tmp_path)
    assert {name for name in packages if "onnxruntime" in name} == {"onnxruntime-gpu"}
    assert cuda_of(packages) == ["cu13"] * 3


@needs_index
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_an_exports_requirements_have_wheels(python):
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    wanted = [line for line in lines if line.partition(">")[0] in PACKAGES]
    options = ["--python-version", python, "--only-binary", ":all:"]
    assert set(PACKAGES) <= resolved(*wanted, options=options)


@needs_index
def test_plain_pip_resolves_a_wheel(tmp_path):
    """pip knows nothing of the overrides in pyproject.toml. Here, most packages are installed
    already, so uv also resolves the wheel from nothing, away from those overrides."""
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    options = ["--dry-run", "--quiet", "--report", "-"]
    report = run(sys.executable, "-m", "pip", "install", *options, *tmp_path.glob("*.whl"))
    assert "earmark" in {package["metadata"]["name"] for package in json.loads(report)["install"]}
    assert "kapre" in resolved(*map(str, tmp_path.glob("*.whl")), cwd=tmp_path)


def test_make_says_what_to_do_where_python_lacks_venv(tmp_path):
    for name in ("Makefile", ".python-version", "requirements.txt", "pyproject.toml"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    done = subprocess.run(["make", "PYTHON=false"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "python3-venv" in done.stdout and "UV=uv" in done.stdout
