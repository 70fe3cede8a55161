"""Opens users' files as one aligned recording, and turns it into tensors."""
