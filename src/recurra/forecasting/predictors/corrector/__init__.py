"""The corrector: a small network that learns from the pretrained network's errors on the user's own data."""
