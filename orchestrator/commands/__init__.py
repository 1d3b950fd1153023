"""The commands that drive no task: `grade`, `init`, `doctor` and `prune`."""
