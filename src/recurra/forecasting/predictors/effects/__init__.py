"""A regression on the calendar and the known covariates, whose effects are taken out before forecasting."""
