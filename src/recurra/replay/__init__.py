"""Runs a PyTorch function of small tensors quickly, by recording its operators once and replaying them on NumPy."""
