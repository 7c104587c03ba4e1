"""Decoders, critics and the bundle that stores them."""
