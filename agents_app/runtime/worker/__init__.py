"""The runner, which finds work that is due and runs it in a limited number of slots.

Also what a runner does on a timer: sweeping, pruning and reporting its health. Beat's tasks are here too.
"""
