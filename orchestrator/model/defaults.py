"""The limits of a run and of a measurement, unless the user gives others."""

JOBS = 4
BUDGET_USD = 25.0
MAX_WRONG = 0.05
CONFIDENCE = 0.95
