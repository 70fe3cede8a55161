"""The network that draws the moments between two frames."""
