"""Training. `run.train` validates its arguments without torch, and then `trainer.Trainer` runs the stages."""
