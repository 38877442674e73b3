"""Runs turns and fibers. The database holds all of the work, and notifications only say where to look.

Each package imports only those after it: waiting, worker, fibers, turns, tools, conversations, execution,
definitions, process.
"""
