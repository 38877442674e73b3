"""Keeps all processes' model requests within the providers' rate limits.

`allowance` counts requests and refusals in a shared row, and `pacer` makes a running request wait for it.
`backlog` postpones work that has not started and would only wait too, and `keeper` wakes that work.
"""
