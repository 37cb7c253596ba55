"""The networks that estimators share, and their specifications."""
