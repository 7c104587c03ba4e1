"""Adapters for Ray, DeepSpeed and MLflow."""
