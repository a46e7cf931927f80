"""A scripted server on loopback that speaks the OpenAI, Anthropic and Ollama protocols."""

import json
import re
import select
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str = ""
    finish: str = "stop"
    then: str = "finish"
    """finish, stall (until the client hangs up), endless, drop, or vanish (with no finish)."""
    filler: dict = field(default_factory=lambda: {"content": "and so on\n"})
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    tokens: list = field(default_factory=list)
    """More text, as tokens that each come with their alternatives."""


def error(status, message, **headers):
    return Reply(
        message, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.owner, self.continues, self.renders = "someone", True, 0
        self.script("")
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def script(self, *replies):
        """Replies in turn, the last one repeating. Each may be a function of the request."""
        self.replies, self.requests = replies, []
        self.asked, self.hung_up = threading.Event(), threading.Event()

    def said(self, call, turn=-1):
        return text_of(self.requests[call]["messages"][turn])

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        """The list of models, or else a JSON Schema, for a test that none is fetched."""
        if self.path.endswith("/models"):
            return self.whole(Reply(), {"data": [{"id": "m", "owned_by": self.server.owner}]})
        self.server.requests.append({"GET": self.path})
        return self.whole(Reply(), {"type": "string"})

    def render(self, body):
        """The prompt under an open or a closed template, as Ollama and llama.cpp show it."""
        self.server.renders += 1
        prompt = body["messages"][-1]["content"] + ("" if self.server.continues else "<end><start>")
        return self.whole(Reply(), {"prompt": prompt, "_debug_info": {"rendered_template": prompt}})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if body.get("_debug_render_only") or self.path == "/apply-template":
            return self.render(body)
        with server.lock:
            reply = server.replies[min(len(server.requests), len(server.replies) - 1)]
            server.requests.append(body)
        hung_up = server.hung_up
        server.asked.set()
        reply = reply(body) if callable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(reply.delay)
        if reply.status != 200:
            return self.whole(reply, {"error": {"message": reply.text, "type": "error"}})
        if not body.get("stream"):
            message = {"role": "assistant", "content": reply.text}
            choice = {"index": 0, "message": message, "finish_reason": reply.finish}
            return self.whole(reply, {"choices": [choice], "usage": usage(reply), "model": "m"})
        try:
            self.stream(reply, body)
        except OSError:
            hung_up.set()
            self.close_connection = True

    def whole(self, reply, data):
        payload = json.dumps(data).encode()
        self.begin(
            reply.status,
            reply.headers | {"content-type": "application/json", "content-length": len(payload)},
        )
        self.wfile.write(payload)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send(self, *texts):
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(t.encode()), t.encode()) for t in texts))

    def stream(self, reply, body):
        protocol = {"messages": Anthropic, "chat": Ollama}.get(
            self.path.split("?")[0].split("/")[-1], OpenAI
        )
        self.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        self.send(
            *protocol.opening(), *(protocol.delta({"content": p}) for p in pieces(reply.text))
        )
        for token, others in reply.tokens:
            listed = [{"token": token, "logprob": -0.1, "top_logprobs": others}]
            self.send(protocol.token(token, listed if body.get("top_logprobs") else None))
        if reply.then == "stall":
            if select.select([self.connection], [], [], 20)[0]:
                raise ConnectionError
        elif reply.then == "endless":
            for _ in range(20_000):
                self.send(protocol.delta(reply.filler))
                time.sleep(0.0005)
        if reply.then in ("finish", "vanish"):
            self.send(*(protocol.closing(reply, body) if reply.then == "finish" else ()), "")
        else:
            self.close_connection = True


def pieces(text):
    return re.findall(r"\d+|[A-Za-z]+| ?[^\sA-Za-z\d]|\s", text)


def usage(reply):
    count = len(pieces(reply.text))
    return {"prompt_tokens": 100, "completion_tokens": count, "total_tokens": 100 + count}


class OpenAI:
    @staticmethod
    def event(**data):
        chunk = {"id": "c", "object": "chat.completion.chunk", "model": "m", **data}
        return f"data: {json.dumps(chunk)}\n\n"

    @classmethod
    def opening(cls):
        return [cls.delta({"role": "assistant", "content": ""})]

    @classmethod
    def delta(cls, delta, finish=None):
        return cls.event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    @classmethod
    def token(cls, text, listed):
        choice = {
            "index": 0,
            "delta": {"content": text},
            "logprobs": listed and {"content": listed},
        }
        return cls.event(choices=[choice])

    @classmethod
    def closing(cls, reply, body):
        if reply.finish == "refusal":
            events = [cls.delta({"refusal": "I can't help."}), cls.delta({}, "stop")]
        else:
            events = [cls.delta({}, reply.finish)]
        if body.get("stream_options"):
            events.append(cls.event(choices=[], usage=usage(reply)))
        return [*events, "data: [DONE]\n\n"]


class Anthropic:
    @staticmethod
    def event(kind, **data):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"

    @classmethod
    def opening(cls):
        message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
        return [
            cls.event(
                "message_start",
                message=message | {"usage": {"input_tokens": 100, "output_tokens": 1}},
            ),
            cls.event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ]

    @classmethod
    def delta(cls, delta):
        return cls.event(
            "content_block_delta", index=0, delta={"type": "text_delta", "text": delta["content"]}
        )

    @classmethod
    def closing(cls, reply, body):
        reason = {"stop": "end_turn", "length": "max_tokens"}.get(reply.finish, reply.finish)
        counts = {"input_tokens": 100, "output_tokens": len(pieces(reply.text))}
        return [
            cls.event("content_block_stop", index=0),
            cls.event("message_delta", delta={"stop_reason": reason}, usage=counts),
            cls.event("message_stop"),
        ]


class Ollama:
    @staticmethod
    def opening():
        return []

    @staticmethod
    def delta(delta, **more):
        return (
            json.dumps(
                {"model": "m", "message": {"role": "assistant", **delta}, "done": False, **more}
            )
            + "\n"
        )

    @classmethod
    def token(cls, text, listed):
        return cls.delta({"content": text}, logprobs=listed)

    @classmethod
    def closing(cls, reply, body):
        counts = {"prompt_eval_count": 100, "eval_count": len(pieces(reply.text))}
        return [cls.delta({"content": ""}, done=True, done_reason=reply.finish, **counts)]
