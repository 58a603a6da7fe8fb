"""The one place that calls the C library. Each structure here mirrors the one that it names."""
