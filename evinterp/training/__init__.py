"""Pretraining on generated scenes, and fine-tuning on users' recordings."""
