"""The promises. Each function yields the ways in which the evidence breaks one."""

from collections import Counter
from itertools import pairwise

from agents_app.wire.messages import is_tool, text_of, tool_name
from tests.chaos.evidence import grouped, words
from tests.chaos.script import Script, tokens_in


def work_ends_once(seen):
    turns = grouped(seen.turns, lambda turn: turn.key)
    for key, asked in seen.asked.items():
        acks = seen.about(key, "acked")
        # Jobs and repeating schedules ask for turns under other keys.
        allowed = {0} if asked.way in ("rollback", "job", "interval") else {1} if acks else {0, 1}
        if asked.way == "job" and not turns[asked.script.follow_up.key]:
            yield f"the job {key} started no turn"
        if len(turns[key]) not in allowed:
            yield f"{key} ({asked.way}) has {len(turns[key])} turns"
        if len({ack.work_id for ack in acks}) > 1 or sum(ack.accepted for ack in acks) > 1:
            yield f"{key} was accepted more than once"
    for turn in seen.turns:
        if turn.key not in seen.asked:
            yield f"nobody asked for {turn.key}"
        ends = {{"fail": "error", "ramble": "aborted"}.get(turn.script.then, "completed")}
        if turn.status not in ends | ({"aborted"} if seen.about(turn.key, "cancelling") else set()):
            yield f"{turn.key} is {turn.status} {turn.error}"


def everyone_is_told_the_same_outcome(seen):
    told = grouped(seen.of("told"), lambda event: event.request_id)
    for turn in seen.turns:
        for event in told[turn.request_id]:
            same_reply = event.text is None or tokens_in(event.text) == tokens_in(turn.text)
            if event.status != turn.status or not same_reply:
                yield f"{turn.key} is {turn.status} {turn.text!r}, but a {event.by} got {vars(event)}"


def fibers_complete(seen):
    for name, report in seen.reports.items():
        for fiber in report["fibers"]:
            unscheduled = (fiber["callback"], fiber["status"]) == ("tick", "aborted")
            if fiber["status"] != "completed" and not unscheduled:
                yield f"{fiber['callback']} of {name} is {fiber['status']} {fiber['error']}"
    for key, runs in grouped(seen.of("stepped"), lambda event: event.key).items():
        if len({event.result for event in runs}) > 1:
            yield f"a finished step of {key} ran again"


def history_holds_each_input_once_in_order(seen):
    turns = grouped(seen.turns, lambda turn: turn.conversation)
    for name, keys in seen.inputs.items():
        copies = Counter(keys)
        for turn in turns[name]:
            never_began = turn.status == "aborted" and not seen.about(turn.key, "turn")
            if copies[turn.key] != 1 and not (never_began and copies[turn.key] == 0):
                yield f"{turn.key} is in the history {copies[turn.key]} times"
        for key in copies.keys() - {turn.key for turn in turns[name]}:
            yield f"{key} is in the history, but has no turn"
        for queue in (("send", "submit"), ("queue",), ("mail",)):
            latest = None  # Of those that come earlier in the history, the last to be asked for.
            for asked in (seen.asked[key] for key in keys if key in seen.asked):
                if asked.way in queue:
                    if latest and any(ack.at < latest.at for ack in seen.about(asked.script.key, "acked")):
                        yield f"{latest.script.key} overtook {asked.script.key}"
                    latest = max(latest or asked, asked, key=lambda event: event.at)


def each_reply_is_whole_and_follows_its_input(seen):
    following = {
        Script.within(text_of(first)).key: second
        for report in seen.reports.values()
        for first, second in pairwise(report["messages"])
        if (first["role"], second["role"]) == ("user", "assistant")
    }
    for turn in seen.turns:
        if following.get(turn.key) != turn.reply:
            yield f"{turn.key} is not followed by its reply"
        written = [(key, number) for key, number, _ in tokens_in(turn.text)]
        length = len(written) if turn.status == "aborted" else turn.script.words
        if turn.status not in ("pending", "running") and written != [(turn.key, n) for n in range(length)]:
            yield f"{turn.key} was answered with {turn.text!r}"
    for name, report in seen.reports.items():
        replies = sum(bool(turn["reply"]) for turn in report["turns"])
        if (others := len(report["messages"]) - len(seen.inputs[name])) > replies:
            yield f"{name} has {replies} replies, but {others} messages besides its inputs"


def turns_never_overlap(seen):
    """A runner that lost its lease may take a moment to notice, but nothing it makes by then is kept."""
    kept = grouped(_kept(seen), lambda event: event.key)
    for keys in seen.inputs.values():
        place = {key: index for index, key in enumerate(keys)}
        newest = (-1, 0)
        for event in sorted((e for key in place for e in (*seen.about(key, "turn"), *kept[key])), key=_time):
            if event.kind == "turn":
                newest = max(newest, (place[event.key], event.attempt))
            elif (place[event.key], event.attempt) < newest:
                yield f"{event.key}@{event.attempt} wrote after {keys[newest[0]]}@{newest[1]} began"


def each_turn_sees_the_finished_one_before_it(seen):
    for report in seen.reports.values():
        for before, message in pairwise([None, *report["messages"]]):
            if script := message["role"] == "user" and Script.within(text_of(message)):
                for event in seen.about(script.key, "turn"):
                    if event.after != (before and text_of(before)):
                        yield f"{script.key} was given {event.after!r}"


def cancelled_turns_stop(seen):
    kept, turns = grouped(_kept(seen), lambda event: event.key), {turn.key: turn for turn in seen.turns}
    for answer in seen.of("cancelled"):
        if answer.cancelled and answer.key in turns and turns[answer.key].status != "aborted":
            yield f"{answer.key} was cancelled, but is {turns[answer.key].status}"
        if any(event.at > answer.at for event in kept[answer.key]):
            yield f"{answer.key} went on after it was cancelled"
    for span in seen.still_running:
        yield f"a {span.kind} is still running: {vars(span)}"


def atomic_effects_happen_once(seen):
    landed = Counter(run for report in seen.reports.values() for run in report["effects"])
    for turn in seen.turns:
        effects = [e.run for e in seen.about(turn.key, "tool") for _ in range(landed[e.run])]
        results = _results(turn, "atomic")
        deferred_write = "atomic" in turn.script.tools and turn.status in ("completed", "error")
        if effects != results or len(effects) > 1 or (deferred_write and not effects):
            yield f"{turn.key} has the effects {effects} and the results {results}"


def finished_tools_never_run_again(seen):
    for turn in seen.turns:
        # A second result would replace the first. But the model says these words only once it has them all.
        went_on = [attempt for _, n, attempt in tokens_in(turn.text) if n >= turn.script.words // 2]
        for run in seen.about(turn.key, "tool"):
            if went_on and run.attempt > min(went_on):
                yield f"the {run.tool} tool of {turn.key} ran after the model had its result"
        for name, runs in grouped(seen.about(turn.key, "tool"), lambda event: event.tool).items():
            if name == "plain" and len(runs) > 1:
                yield f"the plain tool of {turn.key} ran {len(runs)} times"
            for finished in (run for run in runs if run.run in _results(turn, name)):
                if any(run is not finished and run.attempt >= finished.attempt for run in runs):
                    yield f"the {name} tool of {turn.key} ran again after it had finished"


def clients_end_with_the_stored_history(seen):
    for tab in seen.tabs:
        if tab.transcript != seen.reports[tab.conversation]["messages"]:
            yield f"a tab on {tab.conversation} differs from the history"
        if tab.streams:
            yield f"a tab on {tab.conversation} still waits for the end of {list(tab.streams)}"
        yield from (f"on {tab.conversation}, {gap}" for gap in tab.gaps)


def no_token_that_was_seen_is_lost(seen):
    for tab in seen.tabs:
        stored = tokens_in("".join(map(words, seen.reports[tab.conversation]["messages"])))
        if lost := tab.tokens.difference(stored):
            yield f"a tab on {tab.conversation} saw {sorted(lost)}"


def hooks_are_delivered_in_order(seen):
    calls = grouped(seen.of("hook"), lambda event: event.request_id)
    turns, left = {turn.key: turn for turn in seen.turns}, {event.run for event in seen.of("left")}
    for keys in seen.inputs.values():
        ran = [turns[key] for key in keys if key in turns]
        for turn in ran:
            if not calls[turn.request_id]:
                yield f"the hook was never called for {turn.key}"
            elif not any(call.run in left for call in calls[turn.request_id]):
                yield f"the hook for {turn.key} was cut off, and never called again"
            elif turn.script.then == "follow" and turn.script.follow_up.key not in turns:
                yield f"the hook's follow-up to {turn.key} is missing"
        for first, second in pairwise(turn for turn in ran if calls[turn.request_id]):
            if calls[first.request_id][0].at > calls[second.request_id][0].at:
                yield f"the hook ran for {second.key} before {first.key}"


def replies_are_mailed(seen):
    """At least once, and a repeat has the same Message-ID."""
    mails = grouped(seen.of("mailed"), lambda event: tuple(tokens_in(event.text)))
    for turn in seen.turns:
        if turn.key in seen.asked and seen.asked[turn.key].way in ("mail", "workflow"):
            ids = {event.message_id for event in mails[tuple(tokens_in(turn.text))]}
            if len(ids) != 1:
                yield f"the reply to {turn.key} went out as {len(ids)} different mails"


def processes_end_only_when_told_to(seen):
    yield from (f"the process of {event.log} exited" for event in seen.of("exited") if not event.by_celery)
    yield from (f"process {event.victim} did not exit on SIGTERM" for event in seen.of("lingered"))


def faults_hit_running_work(seen):
    if not seen.of("fault"):
        yield "there were no faults"
    for kind, faults in grouped(seen.of("fault"), lambda event: event.fault).items():
        if not any(fault.hit for fault in faults):
            yield f"{kind} never hit running work"


PROMISES = [
    work_ends_once,
    everyone_is_told_the_same_outcome,
    fibers_complete,
    history_holds_each_input_once_in_order,
    each_reply_is_whole_and_follows_its_input,
    turns_never_overlap,
    each_turn_sees_the_finished_one_before_it,
    cancelled_turns_stop,
    atomic_effects_happen_once,
    finished_tools_never_run_again,
    clients_end_with_the_stored_history,
    no_token_that_was_seen_is_lost,
    hooks_are_delivered_in_order,
    replies_are_mailed,
    processes_end_only_when_told_to,
    faults_hit_running_work,
]


def violations(seen):
    """By the name of each promise that was broken."""
    return {promise.__name__: found for promise in PROMISES if (found := list(promise(seen)))}


def _kept(seen):
    """The journal's notes of making each token and write that was stored. They come before the commit."""
    tokens = {token for turn in seen.turns for token in tokens_in(turn.text)}
    writes = {run for report in seen.reports.values() for run in (*report["effects"], *report["state"])}
    yield from (event for event in seen.of("token") if (event.key, event.number, event.attempt) in tokens)
    yield from (event for event in seen.of("writing") if event.run in writes)


def _results(turn, name):
    calls = [part for part in (turn.reply or {"parts": []})["parts"] if is_tool(part)]
    return [call["output"] for call in calls if tool_name(call) == name and "output" in call]


def _time(event):
    return event.at
