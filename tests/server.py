"""A scripted server on loopback that speaks each provider's protocol."""

import json
import re
import select
import threading
import time
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.protocols import pieces, protocol_of


@dataclass
class Reply:
    text: str = ""
    finish: str = "stop"
    then: str = "finish"
    """finish, stall (until the client hangs up), endless, drop, vanish (with no finish),
    fail (with the protocol's error event for `code`), or garble (an event that is no JSON)."""
    code: str = "server_error"
    reasoning: int = 0
    """Hidden tokens, as far as the request's limit allows."""
    cached: tuple = (0, 0)
    """Of the 100 tokens of the prompt, those read from the cache and those written to it."""
    body: dict | None = None
    """The JSON of an error or an unstreamed reply, in place of the protocol's usual one."""
    filler: dict = field(default_factory=lambda: {"content": "and so on\n"})
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    tokens: list = field(default_factory=list)
    """More text, as tokens that each come with their alternatives."""
    arguments: str | None = None
    """After the text, a call of the request's tool."""
    calls: list = field(default_factory=list)
    """Or several, each as a name and its arguments. Only OpenAI's and Anthropic's have these."""


def structured(data, **settings):
    """JSON, in the way that the request asks for it: as a tool's arguments, or as text."""
    text = data if isinstance(data, str) else json.dumps(data)
    return lambda body: Reply(**{"arguments" if tool_of(body) else "text": text} | settings)


def tool_of(body):
    tools = body.get("tools") or body.get("toolConfig", {}).get("tools")
    return tools and re.search(r'"name": "(\w+)"', json.dumps(tools))[1]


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
    _ports_used = set()

    def __init__(self):
        self._listen_on_an_unused_port()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.owner, self.continues, self.renders = "someone", True, 0
        self.context, self.shown = 4096, {}
        """What Ollama says of its model."""
        self.listed = None
        """Its models' owners by name, in place of one model `m` that `owner` owns."""
        self.predict, self.completions = None, []
        """A function from a raw prompt to its next tokens or an error, and the requests for it."""
        self.script("")
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def _listen_on_an_unused_port(self):
        """A process keeps its clients, and what it has learnt of a model, by the address.

        The system hands a port out again, and a test would then inherit those of an earlier one.
        """
        while True:
            super().__init__(("127.0.0.1", 0), Handler)
            if self.server_port not in self._ports_used:
                break
            self.server_close()
        self._ports_used.add(self.server_port)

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
            listed = self.server.listed or {"m": self.server.owner}
            data = [{"id": name, "owned_by": owner} for name, owner in listed.items()]
            return self.whole(Reply(), {"data": data})
        if self.path == "/api/ps":
            loaded = {"name": "m:latest", "context_length": self.server.context}
            return self.whole(Reply(), {"models": [loaded]})
        self.server.requests.append({"GET": self.path})
        return self.whole(Reply(), {"type": "string"})

    def render(self, body):
        """The prompt under an open or a closed template, as Ollama and llama.cpp show it."""
        self.server.renders += 1
        prompt = body["messages"][-1]["content"] + ("" if self.server.continues else "<end><start>")
        return self.whole(Reply(), {"prompt": prompt, "_debug_info": {"rendered_template": prompt}})

    def complete(self, body):
        """One token of a raw completion, in the form of Ollama, llama.cpp or vLLM."""
        server = self.server
        server.completions.append(body)
        tokens = server.predict(body["prompt"]) if server.predict else error(404, "not found")
        if isinstance(tokens, Reply):
            return self.whole(tokens, {"error": tokens.text})
        tokens = tokens[: body.get("top_logprobs") or body["logprobs"]]
        listed = [{"token": token, "logprob": logprob} for token, logprob in tokens]
        places = [listed[0] | {"top_logprobs": listed}] if listed else None
        if self.path == "/api/generate":
            assert body["raw"]
            return self.whole(
                Reply(), {"response": "x", "logprobs": places, "prompt_eval_count": 9}
            )
        logprobs = (
            {"content": places} if server.owner == "llamacpp" else {"top_logprobs": [dict(tokens)]}
        )
        data = {"choices": [{"text": "x", "logprobs": logprobs}], "usage": {"prompt_tokens": 9}}
        return self.whole(Reply(), data)

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if body.get("_debug_render_only") or self.path == "/apply-template":
            return self.render(body)
        if self.path == "/api/show":
            return self.whole(Reply(), server.shown)
        if self.path in ("/api/generate", "/v1/completions"):
            return self.complete(body)
        protocol = protocol_of(self.path)
        with server.lock:
            reply = server.replies[min(len(server.requests), len(server.replies) - 1)]
            server.requests.append(body)
        hung_up = server.hung_up
        server.asked.set()
        reply = reply(body) if callable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(reply.delay)
        if reply.status != 200:
            data, headers = protocol.error(reply)
            return self.whole(replace(reply, headers=reply.headers | headers), reply.body or data)
        if (limit := protocol.limit(body)) and reply.reasoning >= limit:
            reply = replace(reply, text="", reasoning=limit, finish="length")
        if not (body.get("stream") or "stream" in self.path):  # Bedrock and Gemini say it there.
            return self.unstreamed(protocol, reply, body)
        try:
            self.stream(protocol, reply, body)
        except OSError:
            hung_up.set()
            self.close_connection = True

    def unstreamed(self, protocol, reply, body):
        if reply.then == "drop":
            self.close_connection = True
            return
        if reply.arguments is not None:
            reply = replace(reply, calls=[(tool_of(body), reply.arguments), *reply.calls])
        self.whole(reply, reply.body or protocol.whole(reply))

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

    def send(self, *events):
        parts = [event.encode() if isinstance(event, str) else event for event in events]
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts))

    def stream(self, protocol, reply, body):
        self.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        self.send(
            *protocol.opening(reply), *(protocol.delta({"content": p}) for p in pieces(reply.text))
        )
        if reply.arguments is not None:
            self.send(*protocol.tool_call(tool_of(body), reply.arguments))
        for number, call in enumerate(reply.calls, 1):
            self.send(*protocol.tool_call(*call, number))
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
        elif reply.then in ("fail", "garble"):
            self.send(protocol.failure(reply.code) if reply.then == "fail" else protocol.garbled)
        if reply.then in ("finish", "vanish", "fail", "garble"):
            self.send(*(protocol.closing(reply, body) if reply.then == "finish" else ()), "")
        else:
            self.close_connection = True
