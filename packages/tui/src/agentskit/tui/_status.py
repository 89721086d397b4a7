"""The line that says what is going on, and what it has cost."""

import time
from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Static

from agentskit.core import ChatState, Compacted, Delegated, Done, Usage
from agentskit.core.threads import run_in_thread

from ._text import one_line

Pricing = Callable[[str, Usage], float | None]
"""The dollars that one reply of "provider:model" costs, or `None` if that is unknown."""

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPINS_A_SECOND = 8
_ACTIVITIES = {"idle": "F1 help", "paused": "Waiting for you", "error": "Failed · Ctrl+R retries"}


class StatusLine(Horizontal):
    """The model, and the tokens and cost of every reply seen. Pass every state to `show`.

    Args:
        model: The name to show until a reply brings its own.
        pricing: Called in a thread. Without it, or with no known price, no cost is shown.
    """

    DEFAULT_CSS = """
    StatusLine {
        height: 1;
        padding: 0 2;
        color: $text-muted;
        & > Static { text-wrap: nowrap; text-overflow: ellipsis; }
        & > #activity { width: 25; }
        & > #totals { width: 1fr; text-align: right; }
        &.-streaming > #activity { color: $text-primary; }
        &.-paused > #activity { color: $text-warning; }
        &.-error > #activity { color: $text-error; }
    }
    """

    def __init__(
        self,
        model: str = "",
        pricing: Pricing | None = None,
        *,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self._model = model
        self._pricing = pricing
        self._usage = Usage()
        self._cost: float | None = None
        self._has_unpriced = False
        self._status = "idle"
        self._since = 0.0
        self._activity = Static(_ACTIVITIES["idle"], id="activity")
        self._totals = Static(id="totals")

    def compose(self) -> ComposeResult:
        """Activity on the left, totals on the right."""
        yield self._activity
        yield self._totals

    def show(self, state: ChatState) -> None:
        """Take in a state. Delegates' replies and summaries count too."""
        if state.status != self._status:
            self.remove_class(f"-{self._status}").add_class(f"-{state.status}")
            self._status, self._since = state.status, time.monotonic()
            self._show_activity()
        event = state.event
        while isinstance(event, Delegated):
            event = event.event
        if isinstance(event, Done | Compacted):
            if isinstance(state.event, Done):
                self._model = event.model or self._model
            self._usage += event.usage
            self._show_totals()
            if self._pricing and event.usage.total_tokens:
                self.run_worker(self._add_cost(self._pricing, event), exit_on_error=False)

    def reset(self) -> None:
        """Count from zero."""
        self.workers.cancel_node(self)
        self._usage, self._cost, self._has_unpriced = Usage(), None, False
        self._show_totals()

    def _on_mount(self, event: events.Mount) -> None:
        self._spinning = self.set_interval(1 / _SPINS_A_SECOND, self._show_activity, pause=True)
        self._show_totals()

    async def _add_cost(self, pricing: Pricing, reply: Done | Compacted) -> None:
        cost = None
        try:
            # A price list can take a second to load.
            cost = await run_in_thread(pricing, reply.model, reply.usage)
        except Exception as error:
            self.notify(one_line(f"Pricing failed: {error}"), severity="warning", markup=False)
        if cost is None:
            self._has_unpriced = True
        else:
            self._cost = (self._cost or 0.0) + cost
        self._show_totals()

    def _show_activity(self) -> None:
        if self._status == "streaming":
            seconds = time.monotonic() - self._since
            frame = _SPINNER[int(seconds * _SPINS_A_SECOND) % len(_SPINNER)]
            self._activity.update(Content(f"{frame} {seconds:.0f}s · Esc stops"), layout=False)
            self._spinning.resume()
        else:
            self._activity.update(Content(_ACTIVITIES[self._status]), layout=False)
            self._spinning.pause()

    def _show_totals(self) -> None:
        usage, facts = self._usage, [one_line(self._model)]
        if usage.total_tokens:
            facts.append(f"{usage.input_tokens:,} in, {usage.output_tokens:,} out")
        if self._cost is not None:
            facts.append(f"{'at least ' if self._has_unpriced else ''}${self._cost:,.4f}")
        self._totals.update(Content(" · ".join(filter(None, facts))), layout=False)
