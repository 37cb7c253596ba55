"""Puts findings, figures and tables in one HTML file that works offline."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from recurra import __version__
from recurra.io.writing import replacing
from recurra.report.text import cells

_MOST_BYTES = 4_000_000  # of the picker's charts; Plotly itself takes nearly 5 MB
_MOST_ROWS = 60


@dataclass
class Page:
    """A report.

    Attributes:
        findings: Plain sentences, the first of them the headline.
        reading: How the data was read.
    """

    title: str
    source: str
    findings: Sequence[str]
    reading: Sequence[str]
    sections: list[dict[str, Any]] = field(default_factory=list)

    def chart(self, heading: str, figure: go.Figure, caption: str = "") -> None:
        self.sections.append({"heading": heading, "caption": caption, "choices": [("", [_plain(figure)])]})

    def picker(
        self,
        heading: str,
        choices: Iterable[tuple[str, Callable[[], list[go.Figure]]]],
        total: int,
        caption: str,
        order: str,
    ) -> None:
        """Charts for one of several series: as many of `choices` as fit, out of `total`, which come in some `order`."""
        kept, size = list[Any](), 0
        for label, draw in choices:
            figures = list(map(_plain, draw()))
            if (size := size + len(json.dumps(figures))) > _MOST_BYTES and kept:
                break
            kept.append((label, figures))
        more = f" The list has {len(kept)} of {total:,}: {order}." if len(kept) < total else ""
        self.sections.append({"heading": heading, "caption": caption + more, "choices": kept})

    def table(self, heading: str, table: pd.DataFrame, caption: str = "") -> None:
        shown = table.head(_MOST_ROWS)
        more = f" These are the first {len(shown)} of {len(table):,} rows." if len(shown) < len(table) else ""
        header = [(_heading(str(name)), column.dtype.kind in "iuf") for name, column in shown.items()]
        rows = list(zip(*(cells(column) for _, column in shown.items()), strict=True))
        self.sections.append({"heading": heading, "caption": caption + more, "header": header, "rows": rows})

    def write(self, path: Path) -> None:
        """Replace `path` once the page is whole."""
        template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
            (files(__package__) / "page.html").read_text("utf-8")
        )
        with replacing(path) as scratch:
            scratch.write_text(
                template.render(page=self, plotly=get_plotlyjs(), version=__version__), "utf-8", "backslashreplace"
            )


def _heading(name: str) -> str:
    words = re.sub(r"\b(?:s?mape|mase?|mae|rmse)\b", lambda match: match[0].upper(), name.replace("_", " "))
    return re.sub(r"(?<=\d)$", "%" * ("coverage" in name), words[0].upper() + words[1:])


def _plain(figure: go.Figure) -> Any:
    return json.loads(figure.to_json())
