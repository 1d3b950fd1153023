"""Many machines: Temporal dispatches tasks to workers, and the journal in PostgreSQL stays the only truth."""
