"""The regression on the calendar, events and `future` columns. docs/regression.md describes it."""
