"""The two ways in which a `Forecaster` is fitted: the default, and a network of the user's choice."""
