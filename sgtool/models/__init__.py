"""The scene graph model, its configuration and its checkpoints."""
