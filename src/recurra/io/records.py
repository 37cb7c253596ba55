"""Reads records from JSON: one on each line, or an array of them."""

import json
import re

import numpy as np
import pandas as pd

from recurra.errors import InputError, listing


def json_record(line: str, source: str, number: int) -> dict[str, object]:
    """One line of JSON Lines."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"In {source}, line {number} is not JSON: {error.msg}.") from None
    if not isinstance(record, dict):
        raise InputError(f'In {source}, line {number} is not an object such as {{"time": 1, "value": 2}}.')
    return record


def read_json(text: str, source: str) -> pd.DataFrame:
    """The records, indexed by their line or their position in the array. Nested names are joined, as in "shop.id"."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        lines = {number: line for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()}
        if lines and not re.fullmatch(r"\s*\{.*\}\s*", next(iter(lines.values()))):
            raise InputError(f"In {source}, line {error.lineno} is not JSON: {error.msg}.") from None
        return _frame([json_record(line, source, number) for number, line in lines.items()]).set_axis(list(lines))
    if isinstance(content, dict) and content.get("status") == "error" and "errorType" in content:
        raise InputError(f"{source} holds an error of Prometheus: {content.get('error')}")
    if isinstance(content, dict) and isinstance(content.get("data"), dict) and "resultType" in content["data"]:
        return _of_prometheus(content["data"], source)
    tables = _tables(content, "")
    if len(tables) > 1:
        raise InputError(f"{source} holds several tables: {listing(tables)}. Save the one to use by itself.")
    if not tables and content and not isinstance(content, dict):
        raise InputError(f'{source} is not an array of objects such as [{{"time": 1, "value": 2}}].')
    frame = next(iter(tables.values())) if tables else _frame([content] if content else [])
    return frame.set_axis(range(1, len(frame) + 1)).rename(columns=str)


def _of_prometheus(data: dict, source: str) -> pd.DataFrame:
    """The answer to a range query, as `unique_id`, `ds`, `y` and a column for each label."""
    rows = []
    try:
        for series in data["result"]:
            labels = dict(sorted(series["metric"].items()))
            written = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items() if key != "__name__")
            name = labels.pop("__name__", "") + (f"{{{written}}}" if written else "") or "value"
            rows += [labels | {"unique_id": name, "ds": time, "y": float(value)} for time, value in series["values"]]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{source} is no answer of Prometheus to a range query. Ask /api/v1/query_range.") from None
    if not rows:
        return pd.DataFrame()
    frame = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1))
    times = pd.to_datetime((1000 * frame.ds).round().astype("int64"), unit="ms", utc=True)
    return frame.assign(ds=times, y=frame.y.where(np.isfinite(frame.y)))


def _frame(records: list[dict[str, object]]) -> pd.DataFrame:
    if not any(isinstance(cell, list | dict) for record in records for cell in record.values()):
        return pd.DataFrame(records)
    return pd.json_normalize(records).map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)


def _tables(node: object, path: str) -> dict[str, pd.DataFrame]:
    """The tables within a JSON value, by where they are. A service often wraps its records in facts about them."""
    if isinstance(node, list):
        if node and all(isinstance(each, dict) for each in node):
            return {path: _frame(node)}
        if len(node) > 1 and all(isinstance(row, list) and len(row) == len(node[0]) > 1 for row in node):
            named = all(isinstance(cell, str) and not re.match(r"\d", cell) for cell in node[0])
            names = node[0] if named else [f"column{i + 1}" for i in range(len(node[0]))]
            return {path: pd.DataFrame(node[named:], columns=names)}
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return {}
    columns = list(node.values())
    alike = len(columns) > 1 and all(isinstance(each, list) and len(each) == len(columns[0]) > 1 for each in columns)
    if alike and not any(isinstance(each[0], list | dict) for each in columns):
        return {path: pd.DataFrame(node)}
    rows = {tuple(each) if isinstance(each, dict) else () for each in columns}
    if len(rows) == 1 and len(keys := rows.pop()) > 1 and all(map(str.isdigit, keys)):  # as pandas writes by default
        return {path: pd.DataFrame(node).reset_index(names="time", drop=len(keys[0]) < 9)}
    if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
        return {path: pd.DataFrame(node["data"], columns=node["columns"])}
    found = {
        at: table for key, each in node.items() for at, table in _tables(each, f"{path}.{key}".lstrip(".")).items()
    }
    return {at: table for at, table in found.items() if len(table) > 1} or found
