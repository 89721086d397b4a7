"""Fault injection for durable runs, with a ledger of effects outside the journal as the oracle.

Worker processes compete for the same runs. The supervisor sends SIGKILL, SIGTERM, and SIGSTOP for
longer than a lease. It also crashes the server, drops acknowledgements and limits file sizes.
`nox -s kill` runs the long form.
"""
