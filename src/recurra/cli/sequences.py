"""The commands that classify and regress sequences."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from recurra.cli import output
from recurra.cli.data_options import ReadingOptions
from recurra.cli.options import NETWORKS, Json, NetworkOptions, Out, Report, Save, grouped, option
from recurra.errors import InputError, require_choice

if TYPE_CHECKING:
    from recurra.sequences.model import SequenceModel

_MOST_CLASSES = 20  # that a table on the terminal shows


@dataclass
class TableOptions(ReadingOptions):
    """The columns of a long table."""

    id: Annotated[str | None, option("The column that names each sequence.", "COLUMN")] = None
    time: Annotated[str | None, option("The column that orders its rows.", "COLUMN")] = None
    group: Annotated[
        str | None,
        option("The column that names each person or machine, so that testing holds out whole ones.", "COLUMN"),
    ] = None
    label: Annotated[
        list[str] | None,
        Option("--label", "--target", help="The column to predict.", metavar="COLUMN", show_default=False),
    ] = None
    channels: Annotated[
        list[str] | None,
        Option(
            "--channel",
            help="A column to read; by default all numeric ones that vary within a case. May be repeated.",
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
    readout: Annotated[
        list[str] | None, option("How the outputs of all steps are summarised. May be repeated.", "last|mean|max")
    ] = None
    chunk: Annotated[int | None, option("Train on chunks of this many steps, carrying the state.", "STEPS")] = None
    normalization: Annotated[str | None, option("How channels are scaled.", "zscore|zerocenter|none")] = None

    def estimator(self, kind: type["SequenceModel"]) -> "SequenceModel":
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
            self.network(name) if name else None,
            self.training(),
            batching=batching,
            **self._take("seed", "readout", "normalization"),
        )
        model.set_params(**self._own_settings())
        self.require_taken([name or "lstm"])
        return model

    def _own_settings(self) -> dict[str, object]:
        return {}


@dataclass
class ClassifierOptions(SequenceOptions):
    """The settings of a classifier."""

    class_weight: Annotated[
        list[str] | None, option("A class's weight, such as fault=5; may be repeated.", "balanced|CLASS=WEIGHT")
    ] = None
    threshold: Annotated[
        str | None,
        option(
            "The probability at which to predict a fault; or f1 or recall=0.9 to choose it on held-out data.",
            "P|f1|recall=R",
        ),
    ] = None

    def _own_settings(self) -> dict[str, object]:
        settings = self._take("class_weight", "threshold")
        if self.threshold is not None:
            with suppress(ValueError):
                settings["threshold"] = float(self.threshold)
        if self.class_weight == ["balanced"]:
            settings["class_weight"] = "balanced"
        elif self.class_weight:
            try:
                pairs = (each.rsplit("=", 1) for each in self.class_weight)
                settings["class_weight"] = {name: float(weight) for name, weight in pairs}
            except ValueError:
                raise InputError(
                    "--class-weight must be 'balanced', or a class and its weight, such as fault=5."
                ) from None
        return settings


def _command(kind: str, options: type[SequenceOptions]) -> Callable[..., None]:
    def run(
        train: Annotated[
            str,
            Argument(
                help="A .ts, .mat or UCR .tsv file, a long table, lines of text and a label, or a folder per class."
            ),
        ],
        settings: SequenceOptions,
        table: TableOptions,
        test: Annotated[
            str | None, option("The file to score on; by default a quarter of TRAIN is held out.", "FILE")
        ] = None,
        per: Annotated[
            str | None,
            Option(
                "--output",
                help="Predict for each sequence or each step; by default, as the labels are.",
                metavar="sequence|step",
            ),
        ] = None,
        window: Annotated[
            int | None, option("Learn from windows of this length over long recordings.", "STEPS")
        ] = None,
        stride: Annotated[int | None, option("The steps between windows; by default half a window.", "STEPS")] = None,
        out: Out = None,
        save: Save = None,
        report: Report = None,
        json: Json = False,
    ) -> None:
        import recurra as rc
        from recurra.sequences.evaluation import evaluate, read_labelled

        output.require_outputs([train, test], out, save, report)
        model = settings.estimator(getattr(rc, kind))
        if window is not None and per is not None:
            raise InputError("--window gives a prediction for each window, so leave --output out.")
        X, y = read_labelled(model, train, per, **{name: value for name, value in vars(table).items() if value})
        found = evaluate(model, X, y, test, save is not None, window, stride, table.encoding)
        output.note(*found.notes)
        output.show_scores(found.scores, found.findings, json)
        for scores in (found.by_class, found.events) if not json else ():
            if scores is not None and len(scores):
                output.say([""])
                output.show(scores.head(_MOST_CLASSES), len(scores))
        if found.confusion is not None and not json:
            output.say(["", "Actual classes by row, predicted by column:"])
            output.show(found.confusion.rename_axis(" ").reset_index())
        output.save(model, save)
        if out is not None:
            output.deliver([found.table], out)
        if report is not None:
            from recurra.report import sequences

            output.publish(sequences.evaluation(found, train), report)

    run.__annotations__["settings"] = options
    return grouped(run)


classify, regress = _command("SequenceClassifier", ClassifierOptions), _command("SequenceRegressor", SequenceOptions)
classify.__name__, classify.__doc__ = (
    "classify",
    "Learn to classify each sequence or step, and test the model on held-out data.",
)
regress.__name__, regress.__doc__ = (
    "regress",
    "Learn to predict a number for each sequence or step, and test the model on held-out data.",
)
