"""Scores each observation by how far it lies from what was forecast for it."""
