"""A sweep's trials, their ranking and the report. `cluster` runs them."""
