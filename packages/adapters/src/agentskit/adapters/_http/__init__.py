"""Calling a provider over HTTP: addresses, keys, connections, timeouts, errors and retries.

Nothing here knows about chat.
"""
