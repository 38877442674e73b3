import json
import re
import time
from itertools import count

from tests.messengers.standins.server import Refused, StandIn

TOKEN, SECRET = "4242:a-secret-token", "a-webhook-secret"
BOT = {"id": 4242, "is_bot": True, "first_name": "Mynah", "username": "mynah_bot"}
ANN = {"id": 7, "is_bot": False, "first_name": "Ann", "last_name": "Lee"}
BOB = {"id": 8, "is_bot": False, "first_name": "Bob"}
ANONYMOUS = {"id": 1087968824, "is_bot": True, "first_name": "Group", "username": "GroupAnonymousBot"}
GROUP, TOPIC = -100, 5


def refusal(code, description, **parameters):
    return Refused(
        code, {"ok": False, "error_code": code, "description": description, "parameters": parameters}
    )


class Telegram(StandIn):
    def __init__(self):
        super().__init__()
        self.token = TOKEN
        self.messages = {}
        self.upgraded = {}
        """The supergroup's id, by the id of the group that it was."""
        self.toasts = {}
        """What each click was answered with."""
        self.has_rich_messages = True
        self.rich_limit = 32_768
        self.seconds_between_writes = 1
        self.throttled = 0
        self._last_write = {}
        self._ids = count(1)

    def texts(self, chat=ANN["id"]):
        with self.lock:
            return [message["text"] for message in self.messages.values() if message["chat"]["id"] == chat]

    def message(self, text, *, sender=ANN, chat=None, **fields):
        """The webhook request for what somebody writes."""
        message = {
            **self._envelope(chat or sender["id"], sender),
            **({"text": text} if text else {}),
            **fields,
        }
        if command := re.match(r"/\S+", text):
            message["entities"] = [{"type": "bot_command", "offset": 0, "length": command.end()}]
        return self.update(message=message)

    def click(self, data, *, sender=ANN, message=None):
        click = {"id": str(next(self._ids)), "from": sender, "data": data}
        return self.update(callback_query={**click, "message": message or self._envelope(ANN["id"], BOT)})

    def buttons(self):
        """By label, the latest button that can be pressed, as (data, message)."""
        with self.lock:
            return {
                button["text"]: (button["callback_data"], dict(message))
                for message in self.messages.values()
                for row in (message["reply_markup"] or {}).get("inline_keyboard", [])
                for button in row
            }

    def update(self, **content):
        headers = {"X-Telegram-Bot-Api-Secret-Token": SECRET, "Content-Type": "application/json"}
        return "telegram", json.dumps({"update_id": next(self._ids), **content}).encode(), headers

    def call(self, path, arguments, headers):
        if path.startswith(f"/file/bot{TOKEN}/"):
            return self.files[path.rpartition("/")[2]]
        bot, _, method = path.rpartition("/")
        if bot != f"/bot{self.token}":
            raise refusal(401, "Unauthorized")
        self.record(method, arguments)
        if not hasattr(self, method) or (method == "sendRichMessage" and not self.has_rich_messages):
            raise refusal(404, "Not Found")
        if supergroup := self.upgraded.get(int(arguments.get("chat_id", 0))):
            description = "Bad Request: group chat was upgraded to a supergroup chat"
            raise refusal(400, description, migrate_to_chat_id=supergroup)
        return {"ok": True, "result": getattr(self, method)(**arguments)}

    def getMe(self):
        return BOT

    def setWebhook(self, url, secret_token):
        if not url.startswith("https://") or not re.fullmatch(r"[A-Za-z0-9_-]{1,256}", secret_token):
            raise refusal(400, "Bad Request: bad webhook")
        return True

    def sendChatAction(self, **arguments):
        return True

    def answerCallbackQuery(self, callback_query_id, text=""):
        if callback_query_id in self.toasts:
            raise refusal(
                400, "Bad Request: query is too old and response timeout expired or query ID is invalid"
            )
        self.toasts[callback_query_id] = text
        return True

    def getFile(self, file_id):
        if file_id not in self.files:
            raise refusal(400, "Bad Request: invalid file_id")
        return {"file_id": file_id, "file_path": f"documents/{file_id}"}

    def sendMessage(self, chat_id, message_thread_id=None, **content):
        message = {**self._envelope(int(chat_id), BOT), "text": self._written(chat_id, **content)}
        message["reply_markup"] = content.get("reply_markup")
        if message_thread_id:
            if message_thread_id != TOPIC:
                raise refusal(400, "Bad Request: message thread not found")
            message["message_thread_id"] = message_thread_id
        self.messages[message["message_id"]] = message
        return message

    sendRichMessage = sendMessage

    def editMessageText(self, chat_id, message_id, **content):
        text = self._written(chat_id, **content)
        if message_id not in self.messages:
            raise refusal(400, "Bad Request: message to edit not found")
        if self.messages[message_id]["text"] == text:
            raise refusal(400, "Bad Request: message is not modified")
        self.messages[message_id].update(text=text, reply_markup=content.get("reply_markup"))
        return self.messages[message_id]

    def _written(self, chat_id, text="", rich_message=None, parse_mode=None, **others):
        if time.monotonic() - self._last_write.get(chat_id, -60) < self.seconds_between_writes:
            self.throttled += 1
            raise refusal(429, "Too Many Requests: retry after 1", retry_after=1)
        self._last_write[chat_id] = time.monotonic()
        if rich_message:
            text = rich_message["markdown"]
        elif parse_mode:
            text = re.sub(r"\\(.)", r"\1", text)
        if not text.strip():
            raise refusal(400, "Bad Request: message text is empty")
        if len(text.encode("utf-16-le")) // 2 > (self.rich_limit if rich_message else 4096):
            raise refusal(400, "Bad Request: message is too long")
        return text.strip()

    def _envelope(self, chat, sender):
        kind = "private" if chat > 0 else "supergroup"
        return {
            "message_id": next(self._ids),
            "date": int(time.time()),
            "chat": {"id": chat, "type": kind},
            "from": sender,
        }
