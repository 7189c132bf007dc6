"""A system with a STOMP listener, and a client that hides nothing."""

import socket
import ssl

import psutil
import trustme

from ipcrt._base import processes
from ipcrt._daemon.gateways.stomp.frames import Parser, encode_head
from support.waiting import PATIENCE

PASSWORD = "s3cret: with a \\ in it"
EVERYTHING = '[[allow]]\nlogin = "ann"\nnames = ["*"]\nsend = ["*"]\nrecv = ["*"]\n'


def encode(command, headers=(), body=b""):
    return encode_head(command, dict(headers)) + body + b"\0"


class RawClient:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = Parser(2**30)

    def write(self, command, body=b"", **headers):
        """An underscore in a header's name stands for a hyphen."""
        headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        if body:
            headers.setdefault("content-length", str(len(body)))
        self.socket.sendall(encode(command, headers, body))

    def read(self):
        """The next frame, or None once the listener has closed the connection."""
        while not (frame := self._parser.next_frame()):
            if not (data := self.socket.recv(1 << 16)):
                return None
            self._parser.feed(data)
        return frame

    def expect(self, command):
        frame = self.read()
        assert frame and frame.command == command, frame
        return frame

    def do(self, command, body=b"", **headers):
        """Write a frame, and return the messages that come before its receipt."""
        self.write(command, body, receipt="done", **headers)
        messages = []
        while (frame := self.read()) and frame.command == "MESSAGE":
            messages.append(frame)
        assert frame and (frame.command, frame.headers) == ("RECEIPT", {"receipt-id": "done"}), (
            frame
        )
        return messages

    def subscribe(self, destination, id="0", **headers):
        self.write("SUBSCRIBE", destination=destination, id=id, **headers)

    def take(self, count):
        return [self.expect("MESSAGE") for _ in range(count)]

    def refusal(self):
        """The text of the ERROR that ends the connection."""
        error = self.expect("ERROR")
        assert self.read() is None
        return error.headers["message"]

    def hello(self, login="ann", passcode=PASSWORD, **headers):
        self.write("CONNECT", accept_version="1.2", login=login, passcode=passcode, **headers)
        return self


class Gateway:
    def __init__(self, system):
        self.system, self._clients = system, []
        self.port = system.hold_port()
        (system.home / "ann.txt").write_text(PASSWORD + "\n")

    def config(self, rest=EVERYTHING, stomp="", logins=("ann",)):
        tables = "".join(f'[stomp.login.{name}]\npassword_file = "{name}.txt"\n' for name in logins)
        return f'[stomp]\nlisten = "127.0.0.1:{self.port}"\n{stomp}\n{tables}{rest}'

    def start(self, *arguments, **options):
        self.system.configure(self.config(*arguments, **options))
        self.system.start().wait_for_log("stomp: listening")
        return self

    @property
    def process(self) -> psutil.Process:
        return self.system.process_of(processes.STOMP_LISTENER)

    def dial(self):
        self._clients.append(RawClient(self.port))
        return self._clients[-1]

    def connect(self, **headers):
        client = self.dial().hello(**headers)
        client.name = client.expect("CONNECTED").headers["session"]
        return client

    def close(self):
        while self._clients:
            self._clients.pop().socket.close()


def write_certificate(folder):
    """Write a new cert.pem for localhost and its key.pem, and return a context that trusts them."""
    authority, context = trustme.CA(), ssl.create_default_context()
    issued = authority.issue_cert("localhost")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    authority.configure_trust(context)
    return context
