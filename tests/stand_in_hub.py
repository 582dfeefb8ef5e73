"""A Hugging Face hub on this machine. Like the real one, it serves large files through Xet."""

import hashlib
import json
import re
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import hf_xet

LARGE = (".safetensors", ".onnx")
CHUNK_BYTES, TERM_CHUNKS = 2**16, 512


@cache
def hashes(path):
    """Its SHA-256, and its hash in Xet."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), hf_xet.hash_files([str(path)])[0].hash


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Requests)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = {}  # by name: the revision, and the paths of the files by their names
        self.failure = None  # a status and headers, to answer with instead
        self.gated = False
        self.asked = []
        self.by_xet_hash = {}
        Thread(target=self.serve_forever, daemon=True).start()

    def add(self, name, revision, files):
        self.models[name] = revision, {file.name: file for file in files}
        self.by_xet_hash |= {hashes(file)[1]: file for file in files if file.suffix in LARGE}

    def close(self):
        self.shutdown()
        self.server_close()


class Requests(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.asked.append(path)
        routes = {
            r"/api/models/([^/]+/[^/]+)/revision/\w+": self.describe,
            r"/api/models/([^/]+/[^/]+)/tree/\w+": self.list_files,
            r"/api/models/[^/]+/[^/]+/xet-read-token/\w+": self.give_token,
            r"/([^/]+/[^/]+)/resolve/(\w+)/(.+)": self.resolve,
            r"/v1/reconstructions/(\w+)": self.reconstruct,
            r"/terms/(\w+)/(\d+)": self.send_term,
        }
        if self.server.failure:
            return self.answer(b"", *self.server.failure)
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, path):
                try:
                    return route(*match.groups())
                except KeyError:  # the hub does not tell a missing model from a private one
                    return self.answer(b"", 401, {"X-Error-Code": "RepoNotFound"})
        return self.answer(b"", 404)

    do_HEAD = do_GET

    def answer(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    def describe(self, name):
        self.answer({"id": name, "sha": self.server.models[name][0]})

    def list_files(self, name):
        entries = []
        for file in self.server.models[name][1].values():
            size, (sha256, xet_hash) = file.stat().st_size, hashes(file)
            large = {"lfs": {"oid": sha256, "size": size, "pointerSize": 134}, "xetHash": xet_hash}
            entry = {"type": "file", "path": file.name, "size": size, "oid": sha256[:40]}
            entries.append(entry | large if file.suffix in LARGE else entry)
        self.answer(entries)

    def give_token(self):
        access = {"casUrl": self.server.url, "accessToken": "token", "exp": 2**32}
        names = "X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration"
        self.answer(access, headers=dict(zip(names, access.values(), strict=True)))

    def resolve(self, name, revision, file_name):
        commit, files = self.server.models[name]
        if self.server.gated:
            return self.answer(b"", 401, {"X-Error-Code": "GatedRepo"})
        if revision != commit:
            return self.answer(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        file = files[file_name]
        sha256, xet_hash = hashes(file)
        if file.suffix not in LARGE:
            return self.answer(file.read_bytes(), headers={"X-Repo-Commit": commit, "ETag": f'"{sha256[:40]}"'})
        headers = {
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{sha256}"',
            "X-Linked-Size": file.stat().st_size,
            "X-Xet-Hash": xet_hash,
            "Link": f'<{self.server.url}/api/models/{name}/xet-read-token/{commit}>; rel="xet-auth"',
        }
        return self.answer(b"", headers=headers)

    def reconstruct(self, xet_hash):
        """The terms that make up the bytes asked for. Each is a run of chunks, in a block of its own."""
        size, term_bytes = self.server.by_xet_hash[xet_hash].stat().st_size, CHUNK_BYTES * TERM_CHUNKS
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{size}")))
        if first >= size:
            return self.answer(b"", 416)
        terms, places = [], {}
        for start in range(first - first % term_bytes, min(last + 1, size), term_bytes):
            length = min(term_bytes, size - start)
            chunks = {"start": 0, "end": -(-length // CHUNK_BYTES)}
            block = hashlib.sha256(f"{xet_hash}{start}".encode()).hexdigest()
            terms.append({"hash": block, "unpacked_length": length, "range": chunks})
            stored = {"start": 0, "end": length + 8 * chunks["end"] - 1}
            places[block] = [
                {"range": chunks, "url": f"{self.server.url}/terms/{xet_hash}/{start}", "url_range": stored}
            ]
        return self.answer({"offset_into_first_range": first % term_bytes, "terms": terms, "fetch_info": places})

    def send_term(self, xet_hash, start):
        """Each chunk follows a header of 8 bytes: a version, its stored size, no compression, and its size."""
        parts = []
        with self.server.by_xet_hash[xet_hash].open("rb") as file:
            file.seek(int(start))
            while len(parts) < TERM_CHUNKS and (chunk := file.read(CHUNK_BYTES)):
                parts.append((b"\0" + len(chunk).to_bytes(3, "little")) * 2 + chunk)
        self.answer(b"".join(parts), 206)
