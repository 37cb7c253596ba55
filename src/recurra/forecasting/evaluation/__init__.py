"""Backtests, their scores, and searches over settings."""
