"""docs/parameters.md agrees with the notebooks. To write its tables again, run this file."""

import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

from earmark.pipeline.notebook_file import read_notebook

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/parameters.md"
NOTEBOOKS = sorted([*ROOT.glob("notebooks/*_train_*.ipynb"), *ROOT.glob("notebooks/09_*.ipynb")])
FROM_RUNNER = ("out", "data", "member", "member_names", "fold", "seed", "table")


def table_of(path):
    rows = ["| Parameter | Default | Meaning |\n|---|---|---|\n"]
    for name, own in read_notebook(path).parameters.items():
        default = json.dumps(own.default).replace('"', "") or '""'
        meaning = re.sub(r"\bNone\b", "`null`", own.comment)
        if get_origin(own.kind) is Literal:
            meaning += f" ({', '.join(f'`{choice}`' for choice in get_args(own.kind))})"
        if name not in FROM_RUNNER:
            rows.append(f"| `{name}` | `{default}` | {meaning} |\n")
    return "".join(rows)


def with_tables(text):
    """The page with the first parameter table under each notebook's heading written anew."""
    for path in NOTEBOOKS:
        before, heading, after = text.partition(f"\n## {path.stem}\n")
        assert heading, f"{PAGE.name} has no section on {path.stem}"
        old = re.search(r"^\| Parameter .*\n(\|.*\n)*", after, re.MULTILINE)
        text = before + heading + after[: old.start()] + table_of(path) + after[old.end() :]
    return text


def test_the_page_lists_every_parameter_as_its_cell_does():
    text = PAGE.read_text(encoding="utf-8")
    assert text == with_tables(text), f"Run python {Path(__file__).relative_to(ROOT)}"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_has_at_most_30_parameters_each_with_a_comment(path):
    parameters = read_notebook(path).parameters
    assert len(parameters) <= 30 and all(own.comment for own in parameters.values())
    assert '"output_type"' not in path.read_text(encoding="utf-8")


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
