"""Starts and resumes runs, and takes the decisions of people and the work of external workers."""
