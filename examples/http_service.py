"""Serve one model to many threads, on loopback.

    python -m examples.http_service MODEL --port 8000
    curl -d '{"data": [[1, 2, 3]]}' http://127.0.0.1:8000/

A request maps input names to nested lists, and the reply does the same for the outputs.
"""

import argparse
import contextlib
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dnnlfuse

MOST_REQUEST_BYTES = 32 << 20


class Service(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model: dnnlfuse.Model, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.model = model


class Handler(BaseHTTPRequestHandler):
    server: Service
    timeout = 30

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            return self.refuse(HTTPStatus.LENGTH_REQUIRED, "send a Content-Length")
        if float(length) > MOST_REQUEST_BYTES:
            return self.refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"send up to {MOST_REQUEST_BYTES} bytes")
        model = self.server.model
        try:
            outputs = model.run(json.loads(self.rfile.read(int(length))))
        except (ValueError, RecursionError) as error:  # Bad JSON, or dnnlfuse.InputError.
            return self.refuse(HTTPStatus.BAD_REQUEST, str(error))
        except dnnlfuse.Error as error:
            return self.refuse(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        named = {name: output.tolist() for name, output in zip(model.output_names, outputs, strict=True)}
        try:
            body = json.dumps(named, allow_nan=False)
        except ValueError:
            return self.refuse(HTTPStatus.UNPROCESSABLE_ENTITY, "the answer holds a NaN or an infinity")
        self.reply(HTTPStatus.OK, body)

    def refuse(self, status: HTTPStatus, reason: str) -> None:
        self.reply(status, json.dumps({"error": reason}))

    def reply(self, status: HTTPStatus, body: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="anything that dnnlfuse.load takes")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--threads", type=int, default=1, help="for each request")
    arguments = parser.parse_args()
    with Service(dnnlfuse.load(arguments.model, threads=arguments.threads), arguments.port) as service:
        print(f"Serving on http://127.0.0.1:{service.server_port}/", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            service.serve_forever()


if __name__ == "__main__":
    main()
