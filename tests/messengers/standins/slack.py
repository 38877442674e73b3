import hmac
import json
import time
from itertools import count
from urllib.parse import urlencode

from tests.messengers.standins.server import Refused, StandIn

TOKEN, SECRET, BOT = "xoxb-first", "a-signing-secret", "UBOT"
TEAMS = {TOKEN: "T1", "xoxb-second": "T2"}
NAMES = {"UANN": "Ann Lee", "UBOB": "Bob", BOT: "mynah"}
LIMIT = 12_000


def refusal(error):
    return Refused(200, {"ok": False, "error": error})


def signed(body, content_type="application/json", *, secret=SECRET):
    now = str(int(time.time()))
    signature = hmac.new(secret.encode(), f"v0:{now}:{body}".encode(), "sha256").hexdigest()
    headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": f"v0={signature}"}
    return "slack", body.encode(), {**headers, "Content-Type": content_type}


def interaction(**payload):
    form = urlencode({"payload": json.dumps({"user": {"id": "UANN"}, **payload})})
    return signed(form, "application/x-www-form-urlencoded")


def retried(request):
    adapter, body, headers = request
    return adapter, body, {**headers, "X-Slack-Retry-Num": "1"}


class Slack(StandIn):
    def __init__(self):
        super().__init__()
        self.messages = {}
        self.events = []
        """What people have written."""
        self._ids = count(1)

    def texts(self, channel="D1"):
        with self.lock:
            return [message["text"] for message in self.messages.values() if message["channel"] == channel]

    def ts(self):
        return f"{int(time.time())}.{next(self._ids):06}"

    def message(self, text, *, channel="D1", user="UANN", team="T1", **fields):
        """The webhook request for what somebody writes."""
        kind = "im" if channel.startswith("D") else "channel"
        event = {"type": "message", "channel": channel, "channel_type": kind, "user": user, "ts": self.ts()}
        envelope = {"type": "event_callback", "team_id": team, "event_id": f"Ev{next(self._ids)}"}
        self.events.append(event := {**event, "text": text, **fields})
        return signed(json.dumps({**envelope, "event": event}))

    def buttons(self):
        """By label, the latest button that can be pressed, as the fields of its interaction."""
        with self.lock:
            return {
                button["text"]["text"]: {
                    "type": "block_actions",
                    "actions": [button],
                    "team": {"id": message["team"]},
                    "channel": {"id": message["channel"]},
                    "message": {"ts": ts, "thread_ts": message["thread_ts"]},
                }
                for ts, message in self.messages.items()
                for block in message.get("blocks", [])
                if block["type"] == "actions"
                for button in block["elements"]
            }

    def call(self, path, arguments, headers):
        if (team := TEAMS.get(headers.get("Authorization", "").removeprefix("Bearer "))) is None:
            raise refusal("invalid_auth")
        method = path.rpartition("/")[2]
        if path.startswith("/files-pri/"):
            return self.files[method]
        self.record(method, arguments)
        if not (answer := getattr(self, method.replace(".", "_"), None)):
            raise refusal("unknown_method")
        return {"ok": True, **answer(team, **arguments)}

    def auth_test(self, team):
        return {"user_id": BOT, "bot_id": "B1", "user": NAMES[BOT], "team_id": team}

    def users_info(self, team, user, **others):
        return {"user": {"id": user, "real_name": NAMES[user], "profile": {}}}

    def views_open(self, team, **others):
        return {"view": {"id": "V1"}}

    def conversations_replies(self, team, channel, ts, limit=1000):
        """The parent first, then the replies from the oldest."""
        thread = [e for e in self.events if e["channel"] == channel and ts in (e["ts"], e.get("thread_ts"))]
        if not thread:
            raise refusal("thread_not_found")
        has_more = len(thread) > int(limit)
        metadata = {"next_cursor": "more" if has_more else ""}
        return {"messages": thread[: int(limit)], "has_more": has_more, "response_metadata": metadata}

    def chat_postEphemeral(self, team, channel, user, text, **others):
        return {"message_ts": self.ts()}

    def chat_postMessage(self, team, channel, thread_ts=None, **content):
        answer = self._add(team, channel, thread_ts, self._written("", **content), streaming=False)
        self.messages[answer["ts"]]["blocks"] = content.get("blocks", [])
        return answer

    def chat_update(self, team, channel, ts, **content):
        if ts not in self.messages:
            raise refusal("message_not_found")
        if self.messages[ts]["streaming"]:
            raise refusal("streaming_state_conflict")
        self.messages[ts].update(text=self._written("", **content), blocks=content.get("blocks", []))
        return {"channel": channel, "ts": ts}

    def chat_startStream(self, team, channel, thread_ts, **content):
        for needed in () if channel.startswith("D") else ("recipient_user_id", "recipient_team_id"):
            if needed not in content:
                raise refusal(f"missing_{needed}")
        text = self._written("", may_be_empty=True, **content)
        return self._add(team, channel, thread_ts, text, streaming=True)

    def chat_appendStream(self, team, channel, ts, **content):
        if not self.messages[ts]["streaming"]:
            raise refusal("message_not_in_streaming_state")
        self.messages[ts]["text"] = self._written(self.messages[ts]["text"], **content)
        return {"channel": channel, "ts": ts}

    def chat_stopStream(self, team, channel, ts, **content):
        answer = self.chat_appendStream(team, channel, ts, **content)
        self.messages[ts]["streaming"] = False
        return answer

    def _add(self, team, channel, thread_ts, text, streaming):
        message = {"team": team, "channel": channel, "thread_ts": thread_ts, "streaming": streaming}
        self.messages[ts := self.ts()] = {**message, "text": text}
        return {"channel": channel, "ts": ts}

    def _written(self, before, text="", markdown_text="", chunks=(), may_be_empty=False, blocks=(), **others):
        if any(len(block["text"]["text"]) > 3000 for block in blocks if block["type"] == "section"):
            raise refusal("invalid_blocks")
        whole = before + text + markdown_text + "".join(chunk["text"] for chunk in chunks)
        if len(whole) > LIMIT:
            raise refusal("msg_too_long")
        if not (whole.strip() or may_be_empty):
            raise refusal("no_text")
        return whole
