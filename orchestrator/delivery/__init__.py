"""Takes accepted work out of the store: `apply`, `checkout`, `land` and pull requests."""
