"""ETS and SARIMA, which have parameters of their own for each series."""
