"""Git: private repositories and clones, starting commits, the user's checkout, merges and branches."""
