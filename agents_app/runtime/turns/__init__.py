"""A turn, from being asked for to its end.

`submitting` and `sends` record it, `starting` claims it, `attempt` and `model_reply` run it, `chunk_log`
commits its reply as it streams, and `ending` stores the outcome.
"""
