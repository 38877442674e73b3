"""What a run did, for people to read."""

from collections import Counter

from tests.chaos.evidence import grouped


def figures(seen):
    turns, faults = seen.turns, seen.of("fault")
    seconds = seen.events[-1].at - seen.events[0].at
    yield f"{len(turns):,} turns in {len(seen.reports):,} conversations, in {seconds:.0f} s"
    yield f"  by status: {_counts(turn.status for turn in turns)}"
    yield f"  by way in: {_counts(_way(seen, turn.key) for turn in turns)}"
    taken_over = sum(any(event.attempt > 1 for event in seen.about(turn.key, "turn")) for turn in turns)
    yield f"  taken over by another runner: {taken_over:,}"
    yield f"  by tenant: {_counts(seen.reports[turn.conversation]['tenant'] or 'none' for turn in turns)}"
    yield f"  requests refused with 429: {len(seen.of('limited')):,}"
    yield f"{len(faults):,} faults, of which {sum(fault.hit > 0 for fault in faults):,} hit running work"
    for kind, same in sorted(grouped(faults, lambda event: event.fault).items()):
        yield f"  {kind}: {len(same)}, of which {sum(fault.hit > 0 for fault in same)} hit"
    if crashes := sum(event.by_celery for event in seen.of("exited")):
        yield f"  and Celery's own crashes on losing Redis: {crashes}"
    effects = sum(len(report["effects"]) for report in seen.reports.values())
    yield f"Tool runs: {_counts(event.tool for event in seen.of('tool'))}; {effects:,} atomic effects"
    hooks, mails = seen.of("hook"), seen.of("mailed")
    yield f"Hook calls: {len(hooks):,}, for {len({event.request_id for event in hooks}):,} turns"
    yield f"Mails sent: {len(mails):,}, with {len({event.message_id for event in mails}):,} different ids"
    repeats = sum(not event.accepted for event in seen.of("acked"))
    yield f"Requests recognised as repeats: {repeats:,}"
    connections, tokens = sum(tab.connections for tab in seen.tabs), sum(len(t.tokens) for t in seen.tabs)
    yield f"{len(seen.tabs):,} tabs made {connections:,} connections and saw {tokens:,} tokens"


def _way(seen, key):
    if key.endswith(".follow"):
        return "job" if seen.asked[key.removesuffix(".follow")].way == "job" else "hook"
    return "interval" if "-tick." in key else seen.asked[key].way if key in seen.asked else "unknown"


def _counts(values):
    return ", ".join(f"{value} {number:,}" for value, number in Counter(values).most_common())
