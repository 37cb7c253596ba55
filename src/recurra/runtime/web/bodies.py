"""What requests and responses hold. The OpenAPI page is made from these."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

MOST_BYTES = 16 << 20  # of a request's body
MOST_OBSERVATIONS = 50_000  # rows in one request, each of which may start a series

Row = dict[str, Any]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class RowsBody(_Request):
    """A table."""

    rows: list[Row] = Field(min_length=1, description="An object for each row, with the training data's columns.")


class ObservationsBody(_Request):
    """New rows for the stream."""

    rows: list[SkipValidation[Row]] = Field(
        max_length=MOST_OBSERVATIONS, description="An object for each row, with the training data's columns."
    )
    revise: bool = Field(False, description="Whether rows may correct or fill in a series' last 100 steps.")


class HistoryBody(RowsBody):
    """A history to predict from. All but the rows is for forecasters."""

    future: list[Row] | RowsBody | None = Field(None, description="Rows with the horizon's known-ahead values.")
    origin: str | int | None = Field(None, description="The last time before the horizon, for all series.")
    horizon: int | None = Field(None, description="Fewer steps than the model's horizon.")
    levels: list[float] | None = Field(None, max_length=100, description="The intervals, in per cent.")
    quantiles: list[float] | None = Field(None, max_length=100, description="Further quantiles, such as 0.9.")


class RowError(BaseModel):
    """Why a row was refused."""

    row: int = Field(description="Its position among the request's rows, from 0.")
    message: str


class AnswerBody(BaseModel):
    """A table of results."""

    rows: list[Row] = Field(description="The rows that the same call would give in Python.")
    errors: list[RowError] = Field(description="The rows that were refused. The others were used.")
    notes: list[str] = Field(description="Warnings about the data.")


class ProblemBody(BaseModel):
    """Why a request was refused."""

    detail: str
    errors: list[RowError] = []


class HealthBody(BaseModel):
    """Whether the server can take requests."""

    status: str
