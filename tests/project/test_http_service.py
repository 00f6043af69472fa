import http.client
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

from testkit.graphs.serving import ROOT, classifier, images


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    classifier(8).save(path := tmp_path_factory.mktemp("service") / "m.dnnlfuse")
    command = [sys.executable, "-m", "examples.http_service", path, "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        watchdog = threading.Timer(120, server.kill)
        watchdog.start()
        try:
            address = urlsplit(server.stdout.readline().split()[-1])
            assert address.hostname == "127.0.0.1"

            def post(body, headers=None):
                with closing(http.client.HTTPConnection("127.0.0.1", address.port, timeout=60)) as connection:
                    connection.request("POST", "/", body, headers or {})
                    reply = connection.getresponse()
                    return reply.status, json.load(reply)

            yield post
        finally:
            watchdog.cancel()
            server.kill()


def test_many_clients_get_the_models_answers(post):
    model, feeds = classifier(8), [images(1 + seed % 2, 4 + seed % 3, 5, seed) for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(post, [json.dumps({"data": x.tolist()}) for x in feeds]))
    for x, (status, reply) in zip(feeds, replies, strict=True):
        assert status == 200
        [scores] = reply.values()
        np.testing.assert_allclose(scores, model(x), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        ("{", None, 400, "Expecting"),
        ("[1]", None, 400, "expected a mapping"),
        ('{"date": [1]}', None, 400, "Did you mean 'data'"),
        ('{"data": [1]}', None, 400, "cannot take"),
        ("", {"Content-Length": str(1 << 30)}, 413, "send up to"),
        ("", {"Content-Length": "-1"}, 411, "Content-Length"),
    ],
)
def test_a_bad_request_is_refused_and_the_service_goes_on(post, body, headers, status, message):
    found, reply = post(body, headers)
    assert found == status
    assert message in reply["error"]
    assert post(json.dumps({"data": images(1, 4, 4).tolist()}))[0] == 200
