"""The race against other engines. It runs from a clone, and is not installed."""
