"""The options that say how to read a table, and which of its columns is what."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from recurra.cli.options import option

if TYPE_CHECKING:
    from recurra.data.panel import Panel


@dataclass(kw_only=True)
class ReadingOptions:
    """How to read what a table leaves open."""

    date_format: Annotated[str | None, option("How dates are written, such as %d/%m/%Y.", "FORMAT")] = None
    timezone: Annotated[str | None, option("The zone of the times, such as Europe/Berlin.", "ZONE")] = None
    decimal: Annotated[str | None, option("The decimal mark: . or ,", "MARK")] = None
    missing: Annotated[list[str] | None, option("Also read this text as missing. May be repeated.", "MARK")] = None
    sheet: Annotated[str | None, option("The sheet of a workbook.", "NAME")] = None
    encoding: Annotated[str | None, option("The encoding of a text file, such as shift_jis.", "NAME")] = None


@dataclass
class DataOptions(ReadingOptions):
    """`Panel`'s arguments, and the stretch of time to use."""

    time: Annotated[list[str] | None, option("The time column. Twice for a date and a time of day.", "COLUMN")] = None
    target: Annotated[list[str] | None, option("A column to forecast. May be repeated.", "COLUMN")] = None
    id: Annotated[list[str] | None, option("A column that names each series. May be repeated.", "COLUMN")] = None
    past: Annotated[list[str] | None, option("A column known only up to now. May be repeated.", "COLUMN")] = None
    future: Annotated[list[str] | None, option("A column known ahead. May be repeated.", "COLUMN")] = None
    static: Annotated[list[str] | None, option("A column with one value per series. May be repeated.", "COLUMN")] = None
    categorical: Annotated[
        list[str] | None, option("A column whose numbers are labels. May be repeated.", "COLUMN")
    ] = None
    holidays: Annotated[
        list[str] | None,
        option(
            "The public holidays of a country, such as US or AU-VIC, or a column of such codes. May be repeated.",
            "CODE",
        ),
    ] = None
    events: Annotated[
        str | None,
        option("A table of your own events, with the columns name and start, and optionally end and id.", "FILE"),
    ] = None
    censored: Annotated[
        str | None, option("A column that flags stock-outs: rows where demand was at least the value.", "COLUMN")
    ] = None
    since: Annotated[str | None, option("Ignore rows before this time.", "TIME")] = None
    until: Annotated[str | None, option("Ignore observations after this time.", "TIME")] = None
    wide: Annotated[bool, Option("--wide", help="Each target column is a series of its own.")] = False
    freq: Annotated[str | None, option("The frequency, such as h, D, B, W or MS. Inferred by default.", "FREQ")] = None
    aggregate: Annotated[str | None, option("Combine the rows in each step of --freq.", "sum|mean")] = None

    def panel(self, file: str) -> "Panel":
        from recurra import Panel

        panel = Panel(file, **{name: value for name, value in vars(self).items() if name not in ("since", "until")})
        panel = panel if self.since is None else panel.since(self.since)
        return panel if self.until is None else panel.until(self.until)
