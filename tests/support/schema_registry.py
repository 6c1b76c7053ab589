"""A mock of the calls of Confluent's schema registry that Squall makes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlparse


class MockRegistry:
    def __init__(self):
        self.schemas, self.subjects = [], {}
        self.failures = 0  # how many of the next requests get an error
        self.frozen = set()  # the subjects that take no further schema
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, found = answer(unquote(urlparse(self.path).path).split("/")[1:], body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(found).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, subject, schema, **more):
        """Returns its id."""
        entry = {"schema": schema if isinstance(schema, str) else json.dumps(schema), **more}
        if entry not in self.schemas:
            self.schemas.append(entry)
        number, versions = self.schemas.index(entry) + 1, self.subjects.setdefault(subject, [])
        versions += [] if number in versions else [number]
        return number

    def _answer(self, path, body):
        if self.failures:
            self.failures -= 1
            return 500, {"error_code": 50001, "message": "Error in the backend data store"}
        match path:
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                return 200, self.schemas[int(number) - 1]
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions"] if subject in self.frozen:
                return 409, {"error_code": 409, "message": "It is incompatible"}
            case ["subjects", subject, "versions"]:
                return 200, {"id": self.add(subject, json.loads(body)["schema"])}
            case ["subjects", subject, "versions", version] if subject in self.subjects:
                ids = self.subjects[subject]
                at = len(ids) if version == "latest" else int(version)
                entry = {"subject": subject, "version": at, "id": ids[at - 1]}
                return 200, entry | self.schemas[ids[at - 1] - 1]
        return 404, {"error_code": 40401, "message": "Subject not found"}
