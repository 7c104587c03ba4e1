"""One training step per method, and the losses."""
