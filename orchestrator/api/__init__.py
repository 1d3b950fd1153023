"""The public API. `Orchestrator` is put together from one class for each kind of thing that it does."""
