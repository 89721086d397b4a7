"""The Model Context Protocol, on its official SDK."""
