"""What a planner needs beyond single forecasts: paths, totals, hierarchies, new and ended series, and reasons."""
