"""relay.py PORT EMULATOR_PORT: an HTTP proxy that sends every GET to the emulator, whatever host it names."""

import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit


class Relay(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        emulator = HTTPConnection("127.0.0.1", int(sys.argv[2]))
        emulator.request("GET", urlsplit(self.path)._replace(scheme="", netloc="").geturl(), headers=dict(self.headers))
        answer = emulator.getresponse()
        self.send_response(answer.status)
        self.end_headers()
        self.wfile.write(answer.read())


HTTPServer(("127.0.0.1", int(sys.argv[1])), Relay).serve_forever()
