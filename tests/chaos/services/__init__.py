"""Chaos for methods, streams, cancellation and descriptors."""
