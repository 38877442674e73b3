"""Durable work other than turns: queue items, jobs, hooks, workflows and schedules.

`jobs` records a fiber, `claiming` takes it and `fiber_attempt` runs it. `due_schedules` makes one when a
schedule is due.
`schedule_times` reads when that is, with `cron_strings` and `time_zones`.
"""
