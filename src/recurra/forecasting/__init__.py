"""Forecasters, baselines, backtests, scores and diagnostics."""
