"""A progress bar for a person who is watching a training."""

from collections.abc import Callable

from IPython.display import HTML, display

from earmark.system.terminal import duration
from earmark.training.loop import History


def progress_bar(steps: int) -> Callable[[History], None]:
    """One output that is updated in place, so that a saved notebook holds only its last state."""
    bar = f'<progress max="{steps}" value="{{:d}}"></progress> {{}}'.format
    handle = display(HTML(bar(0, "starting")), display_id=True)
    times: list[float] = []

    def update(history: History) -> None:
        times.append(history.seconds)
        loss = history.recent[-1][0] if history.recent else history.points[-1]["loss"]
        text = f"step {history.step:,} of {steps:,}, loss {loss:.3f}"
        if 1 < history.step < steps:  # the first step builds the graph, so its time is left out
            pace = (history.seconds - times[0]) / (history.step - 1)
            text += f", about {duration(pace * (steps - history.step))} left"
        if handle:
            handle.update(HTML(bar(history.step, text)))

    return update
