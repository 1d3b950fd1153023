"""One module for each kind of agent. `agents/registry.py` lists them."""
