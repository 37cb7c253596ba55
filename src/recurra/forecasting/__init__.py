"""Forecasters, baselines, backtests, scores and diagnostics."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["diagnostics"])[0]  # for `recurra.diagnostics`
