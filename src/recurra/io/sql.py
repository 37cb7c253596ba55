"""Reads the rows of a query and writes a table, through SQLAlchemy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from recurra.errors import InputError, require_choice, shown_url
from recurra.io.places import is_url, reaching

if TYPE_CHECKING:
    import pandas as pd


class Database(str):
    """A database's URL. As text it has no password, so it can stand in any message; `url` is the whole of it."""

    url: str

    def __new__(cls, url: object) -> Self:
        url = getattr(url, "url", url)  # as an engine has it
        whole = url.render_as_string(hide_password=False) if hasattr(url, "render_as_string") else url
        if not is_url(whole):
            raise InputError(
                "A query or a table needs a database's URL, such as postgresql://host/db or sqlite:///a.db."
            )
        database = super().__new__(cls, shown_url(str(whole)))
        database.url = str(whole)
        return database

    @property
    def file(self) -> Path | None:
        """Where SQLite keeps it."""
        name = self.url.partition(":///")[2].partition("?")[0]
        return Path(name) if self.url.startswith("sqlite") and name and not name.startswith((":", "file:")) else None

    @contextmanager
    def transaction(self, verb: str) -> Iterator[Any]:
        """A connection, all of whose changes are undone unless it commits. Its own errors are the caller's to turn."""
        with reaching(self, verb):
            import sqlalchemy

            url = self.url.replace("postgres://", "postgresql://", 1)  # as many hosts write it
            connection = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect()
        with connection:
            with reaching(self, verb):
                connection.begin()
                if connection.dialect.name == "sqlite":  # whose driver would make or drop a table at once
                    connection.exec_driver_sql("BEGIN")
            yield connection


class Query(Database):
    """A statement that gives rows, in a database."""

    statement: str

    def __new__(cls, url: object, statement: str) -> Self:
        query = super().__new__(cls, url)
        query.statement = statement
        return query

    def rows(self) -> "pd.DataFrame":
        """Run it as it is written. Nothing that it changes is committed."""
        import pandas as pd

        if self.file is not None and not self.file.exists():  # SQLite would make an empty one
            raise InputError(f"The database {self.file} does not exist.")
        with self.transaction("read") as connection, reaching(self, "read"):
            result = connection.exec_driver_sql(self.statement, execution_options={"no_parameters": True})
            names = list(result.keys())
            return pd.DataFrame.from_records(result.fetchall(), columns=names)


class SqlTable(Database):
    """A table to write.

    Attributes:
        if_exists: What to do if there is one of that name: "fail", "append" or "replace".
    """

    table: str
    schema: str | None
    if_exists: str

    def __new__(cls, url: object, table: str, schema: str | None = None, if_exists: str = "fail") -> Self:
        require_choice("--if-exists", if_exists, ("fail", "append", "replace"))
        target = super().__new__(cls, url)
        target.table, target.schema, target.if_exists = table, schema, if_exists
        return target

    def require_writable(self) -> None:
        """Raise now, not after a long fit, if the database is out of reach or the table is in the way."""
        if self.file is None or self.file.exists() or not self.file.parent.is_dir():
            with self.transaction("write to") as connection, reaching(self, "write to"):
                self._require_free(connection)

    def _require_free(self, connection: Any) -> None:
        import sqlalchemy

        if self.if_exists == "fail" and sqlalchemy.inspect(connection).has_table(self.table, self.schema):
            raise InputError(
                f"{self} has a table '{self.table}' already. Name another, or give --if-exists append or replace."
            )

    def written(self, batches: Iterable["pd.DataFrame"]) -> Iterator["pd.DataFrame"]:
        """The batches, each written as it passes. All are committed together, after the last."""
        with self.transaction("write to") as connection:
            for i, batch in enumerate(batches):
                rows = batch
                if connection.dialect.name != "postgresql":  # the others would keep only the clock, and drop the zone
                    zoned = batch.select_dtypes("datetimetz").items()
                    rows = batch.assign(**{name: column.dt.tz_convert(None) for name, column in zoned})
                with reaching(self, "write to"):
                    if i == 0:
                        self._require_free(connection)
                    mode = "append" if i else self.if_exists
                    rows.to_sql(self.table, connection, schema=self.schema, if_exists=mode, index=False)
                yield batch
            with reaching(self, "write to"):
                connection.commit()
