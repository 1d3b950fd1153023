"""Rules: plain functions from the work to the places where it breaks them."""
