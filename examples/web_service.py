"""A web service that scores recordings. All requests share one `Pipeline`, so the models are loaded once.

    python examples/web_service.py
    curl --data-binary @examples/clip.mp4 http://127.0.0.1:8000/score

It has no authentication and no TLS. Put it behind a reverse proxy before you let other machines reach it.
"""

import argparse
import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import r3dg

parser = argparse.ArgumentParser(description="Scores each recording that is posted to /score.")
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, default=8000, help="0 takes any free port.")
parser.add_argument("--max-mb", type=float, default=100, help="The largest recording that is accepted.")
parser.add_argument("--model", default="sentiment")
arguments = parser.parse_args()
pipeline = r3dg.Pipeline(arguments.model)


class Handler(BaseHTTPRequestHandler):
    timeout = 60  # seconds, so that a stalled upload does not hold a thread for ever

    def do_GET(self) -> None:
        self.reply(HTTPStatus.NOT_FOUND, {"error": "Post the recording to /score."})

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path != "/score":
            self.reply(HTTPStatus.NOT_FOUND, {"error": "Post the recording to /score."})
        elif self.headers.get_content_type() == "multipart/form-data":
            self.reply(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, {"error": "Send the file itself as the body, not a form."})
        elif not length.isdecimal():
            self.reply(HTTPStatus.LENGTH_REQUIRED, {"error": "Send a Content-Length header."})
        elif int(length) > arguments.max_mb * 1e6:
            self.reply(
                HTTPStatus.CONTENT_TOO_LARGE, {"error": f"The recording is larger than {arguments.max_mb:g} MB."}
            )
        else:
            recording = self.rfile.read(int(length))
            if len(recording) == int(length):
                self.score(recording)
            else:
                self.reply(HTTPStatus.BAD_REQUEST, {"error": "The upload was cut off. Send it again."})

    def score(self, recording: bytes) -> None:
        try:
            results = pipeline.run(recording)
        except r3dg.MediaError as error:  # the sender can mend this
            self.reply(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        except (r3dg.R3DGError, OSError) as error:  # its message may name the server's files, so it is only logged
            self.log_error("%s", error)
            self.reply(HTTPStatus.INTERNAL_SERVER_ERROR, {"error": "The server failed. Its log says why."})
        else:
            rows = [utterance.to_dict() for utterance in results]
            self.reply(HTTPStatus.OK, {"rows": rows, "notes": results.recordings[0].notes})

    def reply(self, status: HTTPStatus, content: dict) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


with pipeline, ThreadingHTTPServer((arguments.host, arguments.port), Handler) as server, suppress(KeyboardInterrupt):
    print(f"Listening on http://{arguments.host}:{server.server_port}/score", flush=True)
    server.serve_forever()
