"""Printing. Users' text is never read as markup."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from rich.console import Console

from earmark.errors import escape_output, printable

if TYPE_CHECKING:
    import pandas as pd

HEADINGS = {
    "map3": "MAP@3",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "f1": "F1",
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    **{name: name.upper() for name in ("rmse", "mae", "ccc", "qwk")},
    **{name: name.title() for name in ("pearson", "spearman")},
    "all_clips": "all clips",
    "seconds": "time",
}
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
escape_output()


def heading(name: str) -> str:
    """A column's name as people read it."""
    return HEADINGS.get(name) or re.sub(r"^map(?=\d+$)", "MAP@", name)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        console.print(printable(line))


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts), default=0) + 1
    print_lines(f"{name + ':':<{width}} {value}" for name, value in facts.items())


def presentable(table: pd.DataFrame) -> pd.DataFrame:
    """The table under the headings that people read, with seconds as a duration."""
    if "seconds" in table:
        table = table.assign(seconds=table["seconds"].map(duration, na_action="ignore"))
    return table.rename(columns=lambda name: heading(name) if isinstance(name, str) else name)


def print_table(table: pd.DataFrame, caption: str = "") -> None:
    text = presentable(table).to_string(float_format="{:.4f}".format, na_rep="-")
    console.print(printable("\n".join(["", *filter(None, [caption]), text, ""])))
