"""A profile, in the forms that people and programs read."""

import html
import json
import os
from typing import Any, Literal

from . import _core

GroupBy = Literal["module", "op", "node"]


def framed(page: str) -> str:
    """A page for a notebook, whose own styles and scripts must not meet ours."""
    return f'<iframe sandbox="allow-scripts" width="100%" height="900" srcdoc="{html.escape(page)}"></iframe>'


class Table:
    """A result to print, or to read as a dictionary."""

    def __init__(self, text: str, figures: str) -> None:
        self._text = text.rstrip("\n")
        self._json = figures

    def to_dict(self) -> dict[str, Any]:
        """The figures, under the keys of the command's JSON."""
        figures: dict[str, Any] = json.loads(self._json)
        return figures

    def __repr__(self) -> str:
        return self._text


class Report:
    """The shapes, FLOPs, memory and time of one step. Print it, or let a notebook show it."""

    def __init__(self, report: _core.Report) -> None:
        self._report = report

    def to_text(self, by: GroupBy = "module", depth: int | None = None, tensors: int = 0) -> str:
        """The text of the report: the totals, what is alive at the peak, and a table.

        Args:
            by: What the table's rows are. With `"node"`, each call has its module and its source line.
            depth: The levels of modules to show. By default the costliest are opened until the table fills a screen.
            tensors: How many of the largest tensors at the peak to list.
        """
        if depth is not None and depth < 0:
            raise ValueError(f"depth cannot be {depth}")
        if tensors < 0:
            raise ValueError(f"tensors cannot be {tensors}")
        return self._report.text(by, depth, tensors).rstrip("\n")

    def to_json(self) -> str:
        """Every figure exactly, as `metafx profile --json` prints it."""
        return self._report.json()

    def to_dict(self) -> dict[str, Any]:
        """The JSON of `to_json`, parsed."""
        figures: dict[str, Any] = json.loads(self.to_json())
        return figures

    def to_html(self, file: str | os.PathLike[str]) -> None:
        """Writes the report with its charts to `file`, as one page that works offline."""
        self._report.save_html(os.path.expanduser(file))

    def to_csv(self, file: str | os.PathLike[str], by: GroupBy = "module") -> None:
        """Writes exact figures to `file`, with a row for each module, op or node, as `by` says."""
        self._report.save_csv(os.path.expanduser(file), by)

    def to_trace(self, file: str | os.PathLike[str]) -> None:
        """Writes to `file` when each kernel is predicted to run, as a trace for Perfetto."""
        self._report.save_trace(os.path.expanduser(file))

    def training_cost(self, tokens: float, price: float | None = None) -> "Table":
        """A `Table` of how long such steps take for so many `tokens`, and what that costs.

        The `price` is for an hour of the GPU. The keys are `tokens`, `days`, `gpu_hours` and `cost`.
        """
        if not 0 <= tokens < 1e18 or not 0 <= (price or 0) < 1e18:
            raise ValueError(f"cannot train on {tokens} tokens at a price of {price}")
        return Table(*_core.training_cost(self._report, tokens, price))

    def diff(self, after: "Report") -> "Table":
        """A `Table` of what has changed from this report to `after`, in total and by module."""
        return Table(*_core.diff(self._report, after._report))

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return framed(self._report.html())
