"""`earmark score`."""

from pathlib import Path

from earmark.errors import EarmarkError
from earmark.evaluation.event_grading import grade_events
from earmark.evaluation.grading import grade
from earmark.readers.event_tables import holds_events
from earmark.system.terminal import print_table


def score(submission: Path, truth: Path, metric: str) -> None:
    if holds_events(submission):
        if metric:
            raise EarmarkError("--metric is for submissions. Events get all of their scores.")
        overall, per_class, notes = grade_events(submission, truth)
        print_table(overall.reset_index("average"), "\n".join(notes))
        by_class = per_class["value"].unstack("metric", sort=False)
        print_table(by_class, "Each class:")
        return
    graded = grade(submission, truth, metric)
    print_table(graded.scores, "\n".join(graded.notes))
