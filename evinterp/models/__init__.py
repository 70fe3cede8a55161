"""The networks and their classical front ends: tensors in, tensors out."""
