"""Fixtures for PostgreSQL, Redis, Node, the scripted model endpoint and Chromium."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.conf import settings

from tests.support.node import NODE_FOLDER, for_tests
from tests.support.processes import Process, free_port, missing, program

AS_ROOT = os.geteuid() == 0


@contextmanager
def postgres_server(*, fsync=True):
    """A fresh server. Its `url`, which names no database, stays the same across `terminate` and `start`."""
    binaries = Path(program("PostgreSQL")).resolve().parent
    folder, port = Path(tempfile.mkdtemp(prefix="agents-postgres-")), free_port()
    options = {"cwd": folder, **({"user": "nobody"} if AS_ROOT else {})}  # It refuses to run as root.
    if AS_ROOT:
        shutil.chown(folder, "nobody")
    data = ["-D", folder / "data"]
    initdb = [binaries / "initdb", *data, "-U", "agents", "-A", "trust", "-E", "UTF8", "--no-locale"]
    subprocess.run([*initdb, "--no-sync"], check=True, capture_output=True, **options)
    command = [binaries / "postgres", *data, "-h", "127.0.0.1", "-p", port, "-k", "", "-N", 200]
    server = Process(command if fsync else [*command, "-F"], folder / "log", **options)
    server.url = f"postgres://agents@127.0.0.1:{port}"
    try:
        yield server.wait_for_output("ready to accept connections")
    finally:
        server.terminate(signal.SIGQUIT)
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def postgres():
    with postgres_server(fsync=settings.FSYNC) as server:
        yield server.url


def redis_server(folder):
    """A fresh server that keeps nothing on disk. Its `url` stays the same across `kill` and `start`."""
    binary, port = program("Redis"), free_port()
    server = Process([binary, "--bind", "127.0.0.1", "--port", port, "--save", ""], folder / "redis.log")
    server.port, server.url = port, f"redis://127.0.0.1:{port}/0"
    return server.wait_for_port(port)


@pytest.fixture
def redis(tmp_path):
    server = redis_server(tmp_path)
    yield server
    server.kill()


@pytest.fixture(scope="session")
def node():
    try:
        return str(for_tests())
    except Exception as error:  # Offline, most likely.
        missing(f"Node and its packages (fetching them raised {type(error).__name__})")


@pytest.fixture(scope="session")
def mock_llm(node, tmp_path_factory):
    """A MODEL setting for an OpenAI-compatible endpoint that the prompt scripts: see mock-llm.mjs."""
    port = free_port()
    server = Process([node, NODE_FOLDER / "mock-llm.mjs", port], tmp_path_factory.mktemp("llm") / "log")
    server.wait_for_port(port)
    yield f"openai-chat:mock@http://127.0.0.1:{port}/v1"
    server.kill()


@pytest.fixture(scope="session")
def chromium():
    return program("Chromium")


@pytest.fixture
def certificate(tmp_path):
    """A file with a self-signed certificate for this machine, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=stand-in")
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "stand-in.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + secret)
    return path
