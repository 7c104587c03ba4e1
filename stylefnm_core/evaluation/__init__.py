"""Scoring a normalizer with recognizers."""
