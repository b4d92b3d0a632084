"""TLS and a SASL/PLAIN login in front of the embedded broker, which has neither."""

import contextlib
import socket
import socketserver
import ssl
import struct
import subprocess
import threading

HANDSHAKE, API_VERSIONS, AUTHENTICATE = 17, 18, 36
AUTHENTICATION_FAILED = 58


def make_certificate(folder):
    certificate, key = folder / "broker.pem", folder / "broker.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    return certificate, key


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker, certificate, key, password):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.broker_port = int(broker.servers.rpartition(":")[2])
        self.password = password.encode()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        self.port = self.server_address[1]
        broker.advertise(self.port)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            contextlib.suppress(OSError, struct.error),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker,
        ):
            requests, answers, logged_in = client.makefile("rb"), broker.makefile("rb"), False
            while True:
                request = _read(requests)
                (api,), correlation = struct.unpack(">h", request[:2]), request[4:8]
                if api == HANDSHAKE:
                    answer = correlation + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
                elif api == AUTHENTICATE:
                    password = request.rpartition(b"\0")[2]
                    logged_in = password == self.server.password
                    text = b"" if logged_in else b"wrong password " + password  # a tactless broker
                    code = 0 if logged_in else AUTHENTICATION_FAILED
                    answer = correlation + struct.pack(">hh", code, len(text)) + text + bytes(12)
                elif api == API_VERSIONS or logged_in:
                    _write(broker, request)
                    answer = _read(answers)
                    answer = _with_sasl(answer) if api == API_VERSIONS else answer
                else:
                    return
                _write(client, answer)


def _with_sasl(answer):
    (count,) = struct.unpack(">i", answer[6:10])
    added = struct.pack(">i6h", count + 2, HANDSHAKE, 0, 1, AUTHENTICATE, 0, 1)
    return answer[:6] + added + answer[10:]


def _read(stream):
    (size,) = struct.unpack(">i", stream.read(4))
    return stream.read(size)


def _write(connection, frame):
    connection.sendall(struct.pack(">i", len(frame)) + frame)
