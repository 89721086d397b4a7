"""One test class for each contract. Import them from `agentskit.testing`."""
