"""Read-only views of the journal."""
