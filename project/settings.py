"""SQLite and one process by default. DATABASE_URL and REDIS_URL switch to PostgreSQL and Celery."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
import django

from project import local_model, secret_key

BASE_DIR = Path(__file__).resolve().parent.parent
DATA_DIR = Path(os.environ.get("DEMO_DATA_DIR") or BASE_DIR / "var").resolve()
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)

# Agents

CHOSEN_MODEL = os.environ.get("AGENTS_MODEL", "").strip()
# The Hugging Face model that runs on this machine when none is chosen.
LOCAL_MODEL = "" if CHOSEN_MODEL else os.environ.get("DEMO_LOCAL_MODEL") or local_model.DEFAULT
REDIS_URL = os.environ.get("REDIS_URL")

AGENTS = {
    "MODEL": CHOSEN_MODEL or local_model.build,
    "RUNNER": "celery" if REDIS_URL else "embedded",
    "MAIL_DOMAIN": "shop.example.com",
    "SHUTDOWN_SECONDS": 2,  # Honcho kills what is still running after five.
}

if REDIS_URL:
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
            "CONFIG": {"hosts": [REDIS_URL]},
        }
    }
    CELERY_BROKER_URL = REDIS_URL
    CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"

if database_url := os.environ.get("DATABASE_URL"):
    _database: dict[str, Any] = dict(dj_database_url.parse(database_url))
else:
    _database = {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / "db.sqlite3"}
if _database["ENGINE"].endswith("sqlite3"):
    _database["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
    }
DATABASES = {"default": _database}

# The Telegram bot, which is on when it has a token.

TELEGRAM_BOT_TOKEN = os.environ.get("TELEGRAM_BOT_TOKEN", "").strip()
TELEGRAM_WEBHOOK_SECRET = TELEGRAM_BOT_TOKEN and secret_key.kept_in(DATA_DIR / "telegram_webhook_secret")
PUBLIC_URL = urlsplit(os.environ.get("DEMO_PUBLIC_URL", "").strip())  # A tunnel to the demo's port.

# The rest is any Django site's.

SECRET_KEY = os.environ.get("SECRET_KEY") or secret_key.kept_in(DATA_DIR / "secret_key")
DEBUG = os.environ.get("DEMO_DEBUG") == "1"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", *filter(None, [PUBLIC_URL.hostname])]
ROOT_URLCONF = "project.urls"
ASGI_APPLICATION = "project.asgi.application"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
DEFAULT_FROM_EMAIL = "Fernhill Tea <support@shop.example.com>"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "shop:home"
CSRF_FAILURE_VIEW = "project.shop.sessions.csrf_failure"

INSTALLED_APPS = [
    "daphne",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "channels",
    "django_celery_beat",
    "agents_app",
    "chat_state",
    "project.shop",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
if django.VERSION >= (6, 0):
    MIDDLEWARE.append("django.middleware.csp.ContentSecurityPolicyMiddleware")
    SECURE_CSP = {"default-src": ["'self'"], "img-src": ["'self'", "data:", "blob:"], "base-uri": ["'none'"]}

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(levelname)s %(name)s: %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"django": {"handlers": []}, "daphne.server": {"level": "INFO"}},
}
