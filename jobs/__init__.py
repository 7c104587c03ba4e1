"""One short script per command: parse, call, print."""
