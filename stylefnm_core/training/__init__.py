"""The one training loop, its backend, checkpoints and weight averaging."""
