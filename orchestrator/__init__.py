"""Hand tasks to AI agents and get back only work that passed a gate."""
