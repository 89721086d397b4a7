"""The agentskit command."""
