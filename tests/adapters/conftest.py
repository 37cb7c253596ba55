"""These tests need other libraries, so only `make test-adapters` runs them."""

import os

import pytest

# Neither library may call home. They read these when they are imported.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keeps the copies that fev makes of a data set out of the user's home."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
