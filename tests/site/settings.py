"""The site that the tests run, in their own process and in the servers that they start."""

import json
import os
import tempfile

import dj_database_url
from django.conf import global_settings

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "testserver"]
CSRF_TRUSTED_ORIGINS = ["https://app.example.com", "https://*.partners.example.com"]
ROOT_URLCONF = "tests.site.urls"
ASGI_APPLICATION = "tests.site.asgi.application"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "channels",
    "django_celery_beat",
    "agents_app",
    "chat_state",
    "tests.site",
]
if not os.environ.get("TEST_SITE_ALONE"):  # The comparison of memory leaves out what only other tests use.
    INSTALLED_APPS += ["anymail", "tests.mail", "tests.processes", "tests.testing", "tests.webhooks"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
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

ON_POSTGRES = (
    os.environ.get("TEST_DATABASE") == "postgres"
)  # conftest.py starts one, and fills its address in.
FSYNC = os.environ.get("TEST_FSYNC") != "off"
_own = "postgres:///agents" if ON_POSTGRES else f"sqlite:///{tempfile.gettempdir()}/agents-{os.getpid()}.db"
_url = os.environ.get("TEST_SITE_DATABASE", _own)
DATABASES = {"default": {**dj_database_url.parse(_url), "ATOMIC_REQUESTS": True}}
if _url.startswith("sqlite"):
    DATABASES["default"]["TEST"] = {"NAME": DATABASES["default"]["NAME"]}  # A file, which servers can share.
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL" + ("" if FSYNC else "; PRAGMA synchronous=OFF"),
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
    }
# A second database, for the shards of chat_state. It is made only for the tests that ask for it.
_second = f"{DATABASES['default']['NAME']}-shards".removeprefix("test_")  # The same in the tests' servers.
DATABASES["shards"] = {
    **DATABASES["default"],
    "NAME": _second,
    "ATOMIC_REQUESTS": False,
    "TEST": {"NAME": _second, "MIGRATE": False},
}
if os.environ.get("TEST_SITE_POOL"):
    DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 1, "timeout": 5}}

AGENTS = {"MODEL": "test", "POLL_SECONDS": 0.1, **json.loads(os.environ.get("TEST_SITE_AGENTS", "{}"))}

if _bucket := os.environ.get("TEST_SITE_BUCKET"):
    STORAGES = {
        **global_settings.STORAGES,
        "bucket": {"BACKEND": "tests.support.bucket.Bucket", "OPTIONS": {"folder": _bucket}},
    }

if _smtp_port := os.environ.get("TEST_SITE_SMTP_PORT"):
    EMAIL_HOST, EMAIL_PORT = "127.0.0.1", int(_smtp_port)
else:
    EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"

if os.environ.get("TEST_SITE_TELEGRAM"):  # Other tests' processes are spared the import of the Chat SDK.
    INSTALLED_APPS.append("tests.messengers")
    ROOT_URLCONF = "tests.messengers.urls"

if os.environ.get("TEST_SITE_TELEMETRY"):
    INSTALLED_APPS.append("tests.telemetry.exporting")

if _redis := os.environ.get("TEST_SITE_REDIS"):
    CELERY_BROKER_URL = _redis
    CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"
    CHANNEL_LAYERS = {
        "default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [_redis]}}
    }

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
