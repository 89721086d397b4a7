"""The four wire formats, without I/O: a request to bytes, and events to chunks."""
