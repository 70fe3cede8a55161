"""Scenes, cameras and event sensors to train on: tensors in, tensors out."""
