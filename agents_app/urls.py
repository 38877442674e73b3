from django.urls import include, path

from agents_app.inbound import listing, mail
from agents_app.inbound import views as inbound
from agents_app.live import files
from agents_app.live import views as live
from agents_app.wire import addresses

app_name = "agents_app"

under_a_conversation = [
    path("get-messages", live.history, name="history"),
    path(addresses.ROUTE, files.serve),
    path("chat", live.chat, name="chat"),
    path("chat/<str:chat_id>/stream", live.resume, name="resume"),
    path("submissions", inbound.submit, name="submit"),
    path("submissions/<str:submission_id>", inbound.inspect, name="submission"),
    path("submissions/<str:submission_id>/cancel", inbound.cancel, name="cancel"),
    # Cloudflare's client puts its `path` option before `get-messages`.
    path("<path:path>/get-messages", live.history),
    path(f"<path:path>/{addresses.ROUTE}", files.serve),
    path("<path:path>", inbound.on_request, name="request"),
    path("", inbound.on_request),
]

urlpatterns = [
    path("mail", mail.raw_message, name="mail"),
    # No slug has an underscore, and the paths under a conversation belong to its `on_request`.
    path("_conversations/<str:agent>", listing.conversations, name="list"),
    path("_conversations/<str:agent>/<str:name>", listing.conversation, name="listed"),
    path("_conversations/<str:agent>/<str:name>/feedback", listing.feedback_on_replies, name="feedback"),
    path("<str:agent>/<str:name>", inbound.on_request, name="conversation"),
    path("<str:agent>/<str:name>/", include(under_a_conversation)),
]
