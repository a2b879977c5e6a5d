"""`make bench [CASE=name]`: time Earmark beside each baseline, and write outputs/bench.json."""

import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from earmark.errors import nearest
from earmark.system import hardware
from earmark.system.files import read_json, write_json

RESULTS = Path("outputs/bench.json")
CASES = {  # the module, the prefix of its two functions, and their arguments
    "logmel-step": ("keras_cases", "step_", "logmel", "auto"),
    "logmel-step-float32": ("keras_cases", "step_", "logmel", "float32"),
    "waveform-step": ("keras_cases", "step_", "waveform", "auto"),
    "waveform-step-float32": ("keras_cases", "step_", "waveform", "float32"),
    "vgg-transfer": ("torch_cases", "vgg_"),
    "predict": ("keras_cases", "predict_"),
    "decode": ("decode_cases", ""),
    "yamnet-probe": ("torch_cases", "probe_"),
    "tag-one-file": ("torch_cases", "tag_", 5),
    "tag-an-hour": ("torch_cases", "tag_", 3600),
    "time-to-score": ("keras_cases", "score_"),
}


def one_side(case, side, work):
    module, prefix, *arguments = CASES[case]
    result = getattr(importlib.import_module(f"benchmarks.{module}"), prefix + side)(
        work, *arguments
    )
    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    result["peak_gb"] = round(peak / (1e9 if sys.platform == "darwin" else 1e6), 2)
    write_json(work / f"{side}.json", result)


def both_sides(case):
    result = {}
    with tempfile.TemporaryDirectory() as work:
        for side in ("earmark", "baseline"):
            command = [sys.executable, "-m", "benchmarks", "--side", case, side, work]
            environment = os.environ | {
                "EARMARK_CACHE": f"{work}/cache",
                "TF_CPP_MIN_LOG_LEVEL": "3",
            }
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode:
                print(f"{case}: the {side} side failed.\n{done.stderr[-1500:]}")
                return None
            result |= {f"{side}_{k}": v for k, v in read_json(Path(work) / f"{side}.json").items()}
    return result | {
        "ratio": round(result["baseline_s"] / result["earmark_s"], 2),
        "hardware": hardware.describe(),
    }


def main(names):
    failed = False
    for case in names or CASES:
        if case not in CASES:
            sys.exit(f"There is no case {case!r}. {nearest(case, CASES)}")
        if result := both_sides(case):
            write_json(RESULTS, read_json(RESULTS) | {case: result})
            print(case, json.dumps(result), flush=True)
        failed |= not result
    sys.exit(failed)


if sys.argv[1:2] == ["--side"]:
    one_side(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
else:
    main(sys.argv[1:])
