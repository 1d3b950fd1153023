"""The limits of a run, unless the user gives others."""

JOBS = 4
BUDGET_USD = 25.0
