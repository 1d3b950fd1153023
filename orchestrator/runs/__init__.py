"""What the commands do, as functions over a `Project`."""
