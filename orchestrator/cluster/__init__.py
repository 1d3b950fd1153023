"""Runs tasks on many machines. Temporal dispatches them; all state stays in the PostgreSQL journal."""
