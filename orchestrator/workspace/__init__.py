"""The private folders in which workers and checks run: the pool, set-up, links and snapshots."""
