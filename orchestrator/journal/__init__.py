"""The append-only event store, its index, and the log that mirrors it."""
