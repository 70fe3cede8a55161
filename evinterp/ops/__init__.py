"""Tensor operations without weights."""
