"""Rules: functions that take the work and return the places where it breaks them."""
