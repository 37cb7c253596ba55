"""The default forecaster: how its members are trained, weighed and calibrated, and what it says of itself."""
