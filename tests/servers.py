"""Real servers on loopback."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import fsspec
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server


class _Quiet(WSGIRequestHandler):
    def log(self, *args):
        pass


@contextmanager
def s3_server(objects):
    """moto with these objects in `s3://bucket`. The next `drops` long answers break off halfway."""
    state, moto = SimpleNamespace(drops=0), DomainDispatcherApplication(create_backend_app)

    def application(environ, start_response):
        body = b"".join(moto(environ, start_response))
        if state.drops and environ["REQUEST_METHOD"] == "GET" and len(body) > 10_000:
            state.drops -= 1
            yield body[: len(body) // 2]
            raise ConnectionAbortedError  # The server hangs up.
        yield body

    server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=_Quiet)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    state.options = {
        "key": "dummy",
        "secret": "dummy",
        "endpoint_url": f"http://127.0.0.1:{server.server_port}",
        "client_kwargs": {"region_name": "us-east-1"},
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("NO_PROXY", "127.0.0.1")
            store = fsspec.filesystem("s3", **state.options)
            store.call_s3("create_bucket", Bucket="bucket")
            store.pipe({f"bucket/{key}": data for key, data in objects.items()})
            yield state
            store.rm("bucket", recursive=True)  # moto's buckets outlive its server.
    finally:
        server.shutdown()
        server.server_close()
