"""The commands that find unusual values and fill gaps."""

import io
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option

from recurra.cli import output
from recurra.cli.data_options import DataOptions
from recurra.cli.forecasting import announced, charted, read_panel
from recurra.cli.options import Charts, File, KeepNames, Out, Report, Save, grouped, option
from recurra.errors import InputError, counted
from recurra.io.places import Place

if TYPE_CHECKING:
    import pandas as pd

    from recurra.data.panel import Panel
    from recurra.forecasting.detection.base import Detector

Seasons = Annotated[list[int] | None, option("Steps per cycle. Inferred by default. May be repeated.", "STEPS")]


def _deliver(
    batches: Iterable["pd.DataFrame"], out: Place | None, mark: str, summary: Callable[["pd.DataFrame"], Any] = len
) -> tuple[int, int, list[Any]]:
    """Write all the rows or, on a terminal, show those with the `mark`.

    Returns:
        How many rows have it, how many there are, and the `summary` of each batch.
    """
    found = output.deliver(
        batches,
        out,
        lambda batch: (batch[mark].sum(), len(batch), summary(batch)),
        lambda batch: batch[batch[mark]].drop(columns=mark),
    )
    return sum(part[0] for part in found), sum(part[1] for part in found), [part[2] for part in found]


@dataclass
class DetectorOptions:
    """What is normal, and how far from it a value must lie to be unusual."""

    normal: Annotated[
        str | None, option("Learn from this file of normal data, and not from each series' own past.", "FILE")
    ] = None
    normal_until: Annotated[str | None, option("Learn from the rows up to this time.", "TIME")] = None
    false_alarm_rate: Annotated[
        float | None, option("The share of normal steps that may be unusual; 0.001 by default.", "SHARE")
    ] = None
    threshold: Annotated[
        float | None, option("The score above which a value is unusual, in place of that rate.", "SCORE")
    ] = None
    season: Annotated[
        list[int] | None, option("The length of an extra cycle, beyond the calendar's. May be repeated.", "STEPS")
    ] = None

    @property
    def fits(self) -> bool:
        return self.normal is not None or self.normal_until is not None

    def detector(self, panel: "Panel", data: DataOptions) -> "Detector":
        from recurra.forecasting.detection.detector import AnomalyDetector
        from recurra.forecasting.detection.own_past import OwnPastDetector

        if not self.fits:
            return OwnPastDetector(panel, self.season, self.threshold, self.false_alarm_rate)
        if self.threshold is not None:
            raise InputError("--threshold is not for --normal or --normal-until. Give --false-alarm-rate instead.")
        detector = AnomalyDetector(season=self.season)
        if self.false_alarm_rate is not None:
            detector.false_alarm_rate = self.false_alarm_rate
        normal = panel if self.normal is None else replace(data, since=None, until=None).panel(self.normal)
        normal = normal if self.normal_until is None else normal.until(self.normal_until)
        output.note(*detector.fit(normal).notes_, f"Learned what is normal from {normal.describe()}.")
        return detector


@grouped
def anomalies(
    file: File,
    data: DataOptions,
    settings: DetectorOptions,
    out: Out = None,
    incidents: Annotated[str | None, option("Write the incidents to this file.", "FILE")] = None,
    save: Save = None,
    report: Report = None,
    chart: Charts = None,
    stream: Annotated[
        bool, Option("--stream", help="Take FILE as the history, and score each line of standard input at once.")
    ] = False,
    state: Annotated[
        Path | None, option("With --stream: keep the state in this file, and go on from it if it exists.", "FILE")
    ] = None,
) -> None:
    """Score each value in FILE by how far it lies from what is normal, and find the incidents."""
    import pandas as pd

    import recurra as rc
    from recurra.forecasting.detection.tables import with_channels_as_text
    from recurra.io.writing import write_table

    if state is not None and not stream:
        raise InputError("--state keeps the state of a stream. Give --stream too.")
    if stream and ("-" in (file, settings.normal) or out or incidents or report):
        raise InputError(
            "--stream reads standard input and answers on standard output. Name a FILE of history, and leave out "
            "--out, --incidents and --report."
        )
    if save is not None and not settings.fits:
        raise InputError("--save keeps what was learned from normal data. Give --normal or --normal-until too.")
    output.require_outputs([], incidents)
    output.require_outputs([file, settings.normal, data.events], out, incidents, save, report, state)
    panel = announced(data.panel(file))
    wanted, detector = charted(panel, chart, report), settings.detector(panel, data)
    if isinstance(detector, rc.AnomalyDetector):
        output.save(detector, save)
    if stream:
        return _answer_lines(detector, panel if settings.fits else None, state)

    batches: Iterable[pd.DataFrame] = detector.predict_batches(panel)
    if report is not None and not panel.mapped:
        batches = list(batches)
    unusual, total, parts = _deliver(batches, out, "unusual", rc.incidents)
    found = pd.concat(parts, ignore_index=True)
    values = f"{counted(unusual, 'unusual value')} among {total:,}"
    output.note(f"Found {values}, in {counted(len(found), 'incident')}.")
    if incidents is not None:
        write_table([with_channels_as_text(found)], incidents)
        output.note(f"Wrote the incidents to {incidents}.")
    if report is not None:
        from recurra.report.anomalies import anomalies as page
        from recurra.report.series import in_memory

        some, sampled = in_memory(panel, wanted)
        rows = pd.concat(detector.predict_batches(some) if panel.mapped else batches, ignore_index=True)
        output.publish(page(some, rows, detector.threshold_, sampled, wanted), report)


def _answer_lines(detector: "Detector", history: Any, state: Path | None) -> None:
    from recurra.runtime.serving import serve

    def send(answers: str) -> None:
        with output.printing() as pipe:
            pipe.write(answers)

    if refused := serve(detector, cast(io.BufferedReader, sys.stdin.buffer), send, output.note, state, history):
        raise InputError(f"{refused:,} of the lines could not be used.")


@grouped
def fill(
    file: File,
    data: DataOptions,
    season: Seasons = None,
    level: Annotated[
        list[float] | None, option("An interval's level in per cent; 80 and 95 by default. May be repeated.", "N")
    ] = None,
    allow_negative: Annotated[
        bool, Option("--allow-negative", help="Allow negative estimates for a series that has never been negative.")
    ] = False,
    keep_names: KeepNames = False,
    out: Out = None,
) -> None:
    """Fill the gaps in FILE from both sides, with bounds. Observed values stay as they are."""
    import recurra as rc

    panel = read_panel(file, data, out)
    batches = rc.fill_batches(panel, season, level or (80, 95), nonnegative=not allow_negative, keep_names=keep_names)
    filled, total, _ = _deliver(batches, out, "filled")
    output.note(f"Filled {filled:,} of {counted(total, 'value')}.")
