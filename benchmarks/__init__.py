"""Each fast path against a plain one: `python -m benchmarks NAME`."""
