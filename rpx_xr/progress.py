"""A progress bar for slow steps, on a terminal or in a notebook and nowhere else."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

# A bar for a step that is over sooner than this would only flicker.
QUIET_SECONDS = 0.5

Report = Callable[[float], None]


@contextmanager
def progress(description: str) -> Iterator[Report]:
    """Yield a function that takes the share done, from 0 to 1. A quick step shows nothing."""
    started = time.monotonic()
    show: Report | None = None
    with ExitStack() as stack:

        def report(share: float) -> None:
            nonlocal show
            if show is None and time.monotonic() - started >= QUIET_SECONDS:
                show = stack.enter_context(_bar(description))
            if show is not None:
                show(share)

        yield report


@contextmanager
def _bar(description: str) -> Iterator[Report]:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        # rich's live display needs ipywidgets, which many notebooks lack. IPython is no
        # dependency of ours, but a notebook has it.
        from IPython.display import HTML, display

        label = html.escape(description)
        handle = display(HTML(""), display_id=True)
        try:
            yield lambda share: handle.update(HTML(f"{label} <progress value={share:.3f}>"))
        finally:
            handle.update(HTML(""))
    elif sys.stderr is not None and sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(description), total=1)
            yield lambda share: bar.update(task, completed=share)
    else:
        yield lambda share: None
