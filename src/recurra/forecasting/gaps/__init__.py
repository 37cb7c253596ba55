"""Fills the gaps in series from both sides."""
