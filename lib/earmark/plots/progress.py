"""A training's progress, for a person who is watching it."""

from collections.abc import Callable

from IPython.display import HTML, display

from earmark.system.terminal import duration
from earmark.training.loop import History


def progress_bar(steps: int) -> Callable[[History], None]:
    """One output that is drawn again and again, so that a saved notebook holds only the last."""
    bar = f'<progress max="{steps}" value="{{:d}}"></progress> {{}}'.format
    handle = display(HTML(bar(0, "starting")), display_id=True)
    first: list[float] = []

    def update(history: History) -> None:
        first.append(history.seconds)  # the first step builds the graph, and is no guide
        pace = (history.seconds - first[0]) / max(history.step - 1, 1)
        loss = history.recent[-1][0] if history.recent else history.points[-1]["loss"]
        left = (
            f", about {duration(pace * (steps - history.step))} left"
            if 1 < history.step < steps
            else ""
        )
        if handle:
            handle.update(
                HTML(
                    bar(history.step, f"step {history.step:,} of {steps:,}, loss {loss:.3f}{left}")
                )
            )

    return update
