"""An evaluation's results, for people to read."""
