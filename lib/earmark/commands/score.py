"""`earmark score`."""

from pathlib import Path

from earmark.scoring.grading import grade
from earmark.system.terminal import print_table


def score(submission: Path, truth: Path, metric: str) -> None:
    graded = grade(submission, truth, metric)
    print_table(graded.scores, "\n".join(graded.notes))
