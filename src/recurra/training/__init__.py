"""The one training loop, its settings, and the networks that estimators share."""
