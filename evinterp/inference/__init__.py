"""Generator stages that pass `Frame` records. `pipelines` chains them, and is the place to start reading."""
