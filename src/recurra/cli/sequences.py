"""The commands that classify and regress sequences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from recurra.cli import output
from recurra.cli.data_options import ReadingOptions
from recurra.cli.options import NETWORKS, Json, NetworkOptions, Out, Report, Save, grouped, option
from recurra.errors import require_choice


@dataclass
class TableOptions(ReadingOptions):
    """The columns of a long table."""

    id: Annotated[str | None, option("The column that names each sequence.", "COLUMN")] = None
    time: Annotated[str | None, option("The column that orders its rows.", "COLUMN")] = None
    label: Annotated[
        list[str] | None,
        Option("--label", "--target", help="The column to predict.", metavar="COLUMN", show_default=False),
    ] = None
    channels: Annotated[
        list[str] | None,
        Option(
            "--channel",
            help="A column to read; by default all numeric ones. May be repeated.",
            metavar="COLUMN",
            show_default=False,
        ),
    ] = None


@dataclass
class SequenceOptions(NetworkOptions):
    """The settings of a classifier or regressor."""

    model: Annotated[
        str | None, option(f"One of {', '.join(NETWORKS)}; by default an LSTM with convolutions and filters.", "NAME")
    ] = None
    bidirectional: Annotated[bool, Option("--bidirectional", help="Read each sequence backwards too.")] = False
    readout: Annotated[list[str] | None, option("How a sequence is summed up. May be repeated.", "last|mean|max")] = (
        None
    )
    chunk: Annotated[int | None, option("Train on chunks of this many steps, carrying the state.", "STEPS")] = None
    normalization: Annotated[str | None, option("How channels are scaled.", "zscore|zerocenter|none")] = None

    def estimator(self, kind: Any) -> Any:
        import recurra as rc

        name = self.model or (
            "lstm"
            if self.hidden or self.conv or self.layer_norm or self.bidirectional or self.dropout is not None
            else None
        )
        if name is not None:
            require_choice("--model", name, NETWORKS)
        self._taken = {"model", "chunk"}
        batching = rc.Batching("longest" if self.chunk is None else self.chunk)
        model = kind(
            name and self.network(name),
            self.training(),
            batching=batching,
            **self._take("seed", "readout", "normalization"),
        )
        self.require_taken([name or "lstm"])
        return model


def _command(kind: str) -> Callable[..., None]:
    def run(
        train: Annotated[
            str,
            Argument(help="A .ts or UCR .tsv file, a long table, lines of text and a label, or a folder per class."),
        ],
        settings: SequenceOptions,
        table: TableOptions,
        test: Annotated[
            str | None, option("The file to score on; by default a quarter of TRAIN is held out.", "FILE")
        ] = None,
        per: Annotated[
            str | None,
            Option("--output", help="A prediction for each; by default as the labels are.", metavar="sequence|step"),
        ] = None,
        out: Out = None,
        save: Save = None,
        report: Report = None,
        json: Json = False,
    ) -> None:
        import recurra as rc
        from recurra.sequences.evaluation import evaluate, read_labelled

        output.require_outputs([train, test], out, save, report)
        model = settings.estimator(getattr(rc, kind))
        X, y = read_labelled(model, train, per, **{name: value for name, value in vars(table).items() if value})
        found = evaluate(model, X, y, test, refit=save is not None)
        output.note(*found.notes)
        output.show_scores(found.scores, found.findings, json)
        if found.confusion is not None and not json:
            output.say(["", "Actual classes by row, predicted by column:"])
            output.show(found.confusion.rename_axis(" ").reset_index())
        output.save(model, save)
        if out is not None:
            output.deliver([found.table], out)
        if report is not None:
            from recurra.report import pages

            output.publish(pages.evaluation(found, train), report)

    return run


classify, regress = (grouped(_command(kind)) for kind in ("SequenceClassifier", "SequenceRegressor"))
classify.__name__, classify.__doc__ = (
    "classify",
    "Learn the class of each sequence or step, and score it beside the commonest class.",
)
regress.__name__, regress.__doc__ = "regress", "Learn a number for each sequence or step, and score it beside the mean."
