"""The networks that restore an exposure and estimate its length."""
