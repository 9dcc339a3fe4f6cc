"""An S3 server on loopback, whose requests a test can watch and refuse."""

import logging
import os
import threading
import uuid
from contextlib import contextmanager

import fsspec.config
import pytest

SECRET = "dummy-secret-4711"


class Server:
    def __init__(self):
        from moto.server import create_backend_app

        self._moto = create_backend_app("s3")
        #: Given a request's method, path and query, it may return a status to answer with.
        self.intercept = lambda method, path, query: None

    def __call__(self, request, respond):
        status = self.intercept(*map(request.get, ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING")))
        if not status:
            return self._moto(request, respond)
        code = "AccessDenied" if status == 403 else "InternalError"
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        respond(f"{status} {code}", [("Content-Length", str(len(body)))])
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]


class Bucket:
    """An empty bucket. ``url`` names it, and ``fs`` reaches it without dindex."""

    def __init__(self, server, environment):
        import s3fs

        self.server, self.environment = server, environment
        self.name = f"b{uuid.uuid4().hex[:8]}"
        self.url = f"s3://{self.name}"
        self.fs = s3fs.S3FileSystem(use_listings_cache=False)
        self.fs.mkdir(self.name)

    def upload(self, *paths):
        for path in paths:
            self.fs.put(str(path), f"{self.name}/{path}", recursive=os.path.isdir(path))

    def contents(self, prefix=""):
        keys = self.fs.find(f"{self.name}/{prefix}")
        return {key.removeprefix(f"{self.name}/"): self.fs.cat_file(key) for key in keys}

    def download(self, key, path):
        self.fs.get(f"{self.name}/{key}", str(path), recursive=self.fs.isdir(f"{self.name}/{key}"))
        return path

    @contextmanager
    def intercepting(self, intercept):
        before, self.server.intercept = self.server.intercept, intercept
        try:
            yield
        finally:
            self.server.intercept = before


@pytest.fixture(scope="session")
def s3_server():
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listener = make_server("127.0.0.1", 0, server := Server(), threaded=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    yield server, f"http://127.0.0.1:{listener.port}"
    listener.shutdown()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    server, endpoint = s3_server
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delitem(fsspec.config.conf, "s3", raising=False)
    return Bucket(server, environment)


@pytest.fixture
def bucket_on_cluster(bucket, dindex_client):
    """A bucket that the workers of the suite's cluster reach too."""

    def set_environment(environment):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(environment)

    dindex_client.run(set_environment, bucket.environment)
    return bucket
