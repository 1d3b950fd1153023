"""Users' files and Python values to records. Every fault is reported at once, with its file and line."""
