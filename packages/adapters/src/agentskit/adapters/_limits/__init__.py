"""Adapters that limit another adapter's request rate or spending."""
