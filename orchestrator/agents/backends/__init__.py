"""One module for each kind of agent. `agents/roster.py` lists them."""
