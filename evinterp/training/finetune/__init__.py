"""Training on users' recordings, which have no high-speed truth."""
