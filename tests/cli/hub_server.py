"""A Hugging Face hub on loopback, with a second port in the place of its content network."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, code, headers=(), body=b"", cut=None):
        """With `cut`, the connection closes after so many bytes of the body."""
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
        self.close_connection = cut is not None

    def send_content(self, content, headers=(), cut=None):
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        span = {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"} if first else {}
        self.reply(206 if first else 200, {**dict(headers), **span}, content[first:], cut)

    def do_GET(self):
        hub = self.server.hub
        self.is_content = self.server is hub.servers[1]
        self.model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, self.file = rest.partition("/")
        self.commit = hub.main if revision == "main" else revision
        hub.requests.append(Request(self))
        if not hub.intercept(self):
            hub.answer(self)

    def do_HEAD(self):
        self.do_GET()


class Request:
    def __init__(self, handler):
        self.method, self.file, self.is_content = handler.command, handler.file, handler.is_content
        self.headers = handler.headers


class Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        pass  # a client that is killed or gives up is part of the tests


class Hub:
    """Serves one model. A test sets `intercept` to a function that returns True if it has replied itself."""

    def __init__(self, name, files):
        self.name, self.commits, self.requests = name, {}, []
        self.publish(files)
        self.intercept = lambda _: False
        self.servers = [Server(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.url, self.content_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files):
        self.main = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[self.main] = self.files = files

    @staticmethod
    def tag(file, content):
        if file.endswith(".safetensors"):
            return hashlib.sha256(content).hexdigest()
        return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()

    def answer(self, request):
        if request.model != self.name:
            return request.reply(401, {"X-Error-Code": "RepoNotFound"})
        content, commit = self.commits[request.commit].get(request.file), {"X-Repo-Commit": request.commit}
        if content is None:
            return request.reply(404, {**commit, "X-Error-Code": "EntryNotFound"})
        if request.is_content:
            return request.send_content(content, {"ETag": '"of-the-content-network"'})
        tag = f'"{self.tag(request.file, content)}"'
        if not request.file.endswith(".safetensors"):
            return request.send_content(content, {**commit, "ETag": tag})
        link = {"Location": self.content_url + request.path, "X-Linked-Size": len(content)}
        return request.reply(302, {**commit, **link, "X-Linked-ETag": tag})

    def sent(self):
        """The files whose content was asked for, with repeats."""
        return sorted(
            request.file
            for request in self.requests
            if request.method == "GET" and request.is_content == request.file.endswith(".safetensors")
        )
