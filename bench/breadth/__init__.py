"""Times every command, Python call and endpoint on a small and a large input."""
