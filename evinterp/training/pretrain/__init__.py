"""Supervised training on generated scenes."""
