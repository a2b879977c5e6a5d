"""`make bench [CASE=name]`: time Earmark beside each rival, and write outputs/bench.json."""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import finding, runs, scale, steps
from earmark.errors import suggest
from earmark.system import hardware
from earmark.system.files import read_json, write_json

RESULTS = Path("outputs/bench.json")
RELEASE = ["release"] if os.environ.get("EARMARK_RELEASE") else []
CASES = {
    "yamnet-probe": (runs.quick, ["esc10", "instruments"], ["tuned"]),
    "whisper-probe": (runs.quick, ["commands"], ["whisper"]),
    "peers": (runs.quick, ["esc10", "instruments", "birds"], ["yamnet", "whisper"]),
    "tag-one-file": (runs.tagging, 5, ["tuned", *RELEASE]),
    "tag-an-hour": (runs.tagging, 3600, ["tuned", *RELEASE]),
    "loaded-model": (runs.loaded,),
    "search": (runs.search,),
    "search-memory": (runs.search_memory,),
    "find-2-hours": (finding.compared, 2),
    "find-100-hours": (finding.compared, 100),
    "logmel-step": (steps.compared, ["stock", *RELEASE]),
    "10000-clips": (scale.many_clips, 10_000),
    "100000-clips": (scale.many_clips, 100_000),
}

with tempfile.TemporaryDirectory() as work:
    os.environ["EARMARK_CACHE"] = f"{work}/cache"
    for case in sys.argv[1:] or CASES:
        if case not in CASES:
            sys.exit(f"There is no case {case!r}. {suggest(case, CASES)}")
        measure, *arguments = CASES[case]
        result = measure(Path(work), *arguments)
        ratios = {
            k: round(v / result["seconds"]["earmark"], 2) for k, v in result["seconds"].items()
        }
        result |= {"ratios": ratios, "hardware": hardware.describe()}
        write_json(RESULTS, read_json(RESULTS) | {case: result})
        print(case, json.dumps(result), flush=True)
