"""Puts findings, charts and tables in one HTML file that works offline and stays under 10 MB."""

import io
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from recurra import __version__
from recurra.io.places import Place
from recurra.io.writing import replacing, write_csv
from recurra.report import still
from recurra.report.charts import Chart, plotly_parts, plotly_title
from recurra.report.tables import TextTable
from recurra.report.text import decimals, stamps

_MOST_BYTES = 9_900_000  # what mail lets through; Plotly itself takes nearly half
_MOST_TABLE_BYTES = 2_500_000  # of the table of series, so that room is left for charts


class View(NamedTuple):
    """What is shown of one series, or of a whole job."""

    charts: Sequence[Chart]
    values: TextTable | None = None


class Download(NamedTuple):
    """A file within the page."""

    label: str
    name: str
    address: str

    @classmethod
    def of_table(cls, label: str, name: str, rows: pd.DataFrame) -> "Download":
        """These rows as CSV."""
        text = io.StringIO()
        write_csv(rows, text)
        address = "data:text/csv;charset=utf-8," + quote(text.getvalue(), safe=",:+", errors="backslashreplace")
        return cls(label, name, address)


@dataclass(frozen=True)
class Picker:
    """The series that a reader can choose from.

    Attributes:
        labels, table: A name and a row for each.
        order: Their numbers, from the one that most needs a chart.
        rule: Which series come first in that order, in words.
    """

    labels: list[str]
    table: TextTable
    order: np.ndarray
    rule: str
    draw: Callable[[int], View]


@dataclass(frozen=True)
class Section:
    """A part of a page, with those of these that are given.

    Attributes:
        picks, lists: Whether it shows the chosen series of the page's picker, or the table of all.
        follows: Whether it shows the last chart of the chosen series, which the section that `picks` then leaves out.
        values_heading: That of the table under the charts of its view.
        matrix: Counts of actual classes by predicted ones.
    """

    heading: str
    caption: str = ""
    command: str = ""
    view: View | None = None
    table: TextTable | None = None
    matrix: pd.DataFrame | None = None
    download: Download | None = None
    picks: bool = False
    lists: bool = False
    follows: bool = False
    values_heading: str = "Values"


@dataclass
class Page:
    """A report.

    Attributes:
        findings: Plain sentences, the first of them the headline.
        reading: How the data was read.
        trust: Sentences on how far to trust the findings.
        warns: Whether the headline is an alarm or an error.
    """

    title: str
    source: str
    findings: Sequence[str]
    reading: Sequence[str]
    sections: list[Section] = field(default_factory=list)
    picker: Picker | None = None
    trust: Sequence[str] = ()
    warns: bool = False

    def write(self, path: Place) -> None:
        """Replace `path` once the page is whole."""
        pool, picker = _Pool(), self.picker
        sections = _with_first_series(self.sections, picker) if picker else self.sections
        packed = [section.view and pool.view(section.view) for section in sections]
        listed = _listed(picker) if picker else []
        views = {listed[0]: pool.view(picker.draw(listed[0]))} if picker else {}

        def render() -> bytes:
            data = f'{{"pool":[{",".join(pool.texts)}],"sections":{_json(packed)},"series":{_json(views)}}}'
            text = _template().render(
                page=self,
                sections=sections,
                listed=sorted(listed),
                charted=views,
                data=data,
                plotly=get_plotlyjs(),
                panels=still.panels,
                version=__version__,
            )
            return text.encode("utf-8", "backslashreplace")

        if picker and len(listed) > 1:
            room = _MOST_BYTES - len(render()) + pool.size
            for number in listed[1:]:
                count, view = len(pool.texts), pool.view(picker.draw(number))
                room -= len(_json(view)) + _size(picker.labels[number]) + 80  # its option, and its row's button
                if pool.size > room:
                    del pool.texts[count:]
                    break
                views[number] = view
        with replacing(path) as scratch:
            scratch.write_bytes(render())


def _with_first_series(sections: list[Section], picker: Picker) -> list[Section]:
    """The sections, of which those that show the chosen series have the picker's first."""
    view = picker.draw(picker.order[0])
    count = len(view.charts) - any(section.follows for section in sections)
    picked, following = view._replace(charts=view.charts[:count]), View(view.charts[count:])
    return [
        replace(section, view=picked if section.picks else following if section.follows else section.view)
        for section in sections
    ]


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["unbroken"] = _unbroken
    return environment.get_template("page.html")


def _unbroken(text: str) -> Markup:
    """Escaped text, in which a line does not break at the hyphens of a date."""
    return Markup(re.sub(r"\b\d{4}-\d\d-\d\d\b", r"<time>\g<0></time>", str(escape(text))))


def _size(text: str) -> int:
    return len(escape(text).encode("utf-8", "backslashreplace"))


def _listed(picker: Picker) -> list[int]:
    """The numbers of the series that the table has room for, in the picker's order."""
    sizes = np.array([_size("    ".join(row)) + 30 for row in picker.table.rows()])  # each cell's tag takes four
    return picker.order[: max(1, np.searchsorted(sizes[picker.order].cumsum(), _MOST_TABLE_BYTES))].tolist()


def _json(value: object) -> str:
    """JSON that cannot end the script element which holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", r"\u003c")


class _Pool:
    """Pieces of JSON, each kept once, since the charts of different series share most of their times and styles."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.size = 0
        self._numbers: dict[str, int] = {}

    def _add(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text], self.size = len(self.texts), self.size + len(text) + 1
            self.texts.append(text)
        return self._numbers[text]

    def _array(self, values: object, places: int) -> int:
        if (array := np.asarray(values)).dtype.kind == "M":
            return self._add(_json(stamps(array)))
        form = f".{places if array.dtype.kind == 'f' else 0}f"
        return self._add(f"[{','.join(format(x, form) if math.isfinite(x) else 'null' for x in array.tolist())}]")

    def _chart(self, chart: Chart) -> list[object]:
        traces, layout = plotly_parts(chart)
        places = {"y": decimals(chart.values(False)), "y2": decimals(chart.values(True))}
        lines = []
        for trace in traces:
            x, y = (self._array(trace.pop(axis), places[str(trace["yaxis"])]) for axis in "xy")
            lines.append([self._add(_json(trace)), x, y])
        title = plotly_title(chart.title)
        name = title.pop("text")
        return [name, self._add(_json(chart.note)), self._add(_json(layout | {"title": title})), lines]

    def view(self, view: View) -> list[object]:
        """A view by the numbers of its pieces, as page.js reads it."""
        columns = [self._add(_json(column)) for column in (() if view.values is None else view.values.columns)]
        return [list(map(self._chart, view.charts)), columns]
