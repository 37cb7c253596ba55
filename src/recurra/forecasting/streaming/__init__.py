"""Forecasts that follow new rows as they arrive."""
