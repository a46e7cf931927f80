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
    """What the stream does after the text: finish, stall (until the client disconnects), endless
    (send `filler` on and on), drop (close the connection), vanish (end with no finish reason), fail
    (send the protocol's error event for `code`), or garble (send an event that is not JSON)."""
    code: str = "server_error"
    reasoning: int = 0
    """The number of hidden reasoning tokens to bill, capped at the request's limit."""
    cached: tuple = (0, 0)
    """How many of the prompt's 100 tokens were read from the cache, and how many written to it."""
    body: dict | None = None
    """The JSON of an error or an unstreamed reply, in place of the protocol's usual one."""
    filler: dict = field(default_factory=lambda: {"content": "and so on\n"})
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    tokens: list = field(default_factory=list)
    """Tokens to stream after `text`, each as a pair of the token and its alternatives."""
    arguments: str | None = None
    """The arguments of a call to the request's tool, which is sent after the text."""
    calls: list = field(default_factory=list)
    """More tool calls, as (name, arguments). Only the OpenAI and Anthropic protocols send them."""


def structured(data, **settings):
    """Return a scripted JSON reply: tool arguments if the request has a tool, and else text."""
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
        """The context size that Ollama's `/api/ps` reports, and the body of its `/api/show`."""
        self.parameters = 0
        """The size of the model, as Ollama and llama.cpp state it."""
        self.outages = 0
        """The number of times that listing the models will fail with a 503, as while one loads."""
        self.listed = None
        """Maps each listed model to its owner. By default there is one, `m`, owned by `owner`."""
        self.predict, self.completions = None, []
        """`predict` maps a raw prompt to next tokens or an error. `completions` logs requests."""
        self.script("")
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def _listen_on_an_unused_port(self):
        """Bind to a port that no earlier test in this process has used.

        The library caches clients, and facts about models, by address. If the system handed out a
        port again, a test would inherit that state from an earlier test.
        """
        while True:
            super().__init__(("127.0.0.1", 0), Handler)
            if self.server_port not in self._ports_used:
                break
            self.server_close()
        self._ports_used.add(self.server_port)

    def script(self, *replies):
        """Set the replies, in order. The last repeats. A reply may be a function of the request."""
        self.replies, self.requests = replies, []
        self.asked, self.hung_up = threading.Event(), threading.Event()

    def said(self, call, turn=-1):
        return text_of(self.requests[call]["messages"][turn])

    def handle_error(self, request, address):
        """Ignore errors in handlers, because clients disconnect on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        """List the models. Any other path is logged and gets a schema, to detect schema fetches."""
        if self.path.endswith("/models") and self.server.outages:
            self.server.outages -= 1
            return self.whole(Reply(status=503), {"error": "Loading model"})
        if self.path.endswith("/models"):
            listed = self.server.listed or {"m": self.server.owner}
            meta = {"n_params": self.server.parameters}
            data = [{"id": name, "owned_by": owner, "meta": meta} for name, owner in listed.items()]
            return self.whole(Reply(), {"data": data})
        if self.path == "/api/ps":
            loaded = {"name": "m:latest", "context_length": self.server.context}
            return self.whole(Reply(), {"models": [loaded]})
        self.server.requests.append({"GET": self.path})
        return self.whole(Reply(), {"type": "string"})

    def render(self, body):
        """Render a prompt as Ollama and llama.cpp do. The turn is left open if `continues`."""
        self.server.renders += 1
        prompt = body["messages"][-1]["content"] + ("" if self.server.continues else "<end><start>")
        return self.whole(Reply(), {"prompt": prompt, "_debug_info": {"rendered_template": prompt}})

    def complete(self, body):
        """Answer a raw one-token completion in the format of Ollama, llama.cpp or vLLM."""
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
            size = {"model_info": {"general.parameter_count": server.parameters}}
            return self.whole(Reply(), size | server.shown)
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
        if not (body.get("stream") or "stream" in self.path):  # Bedrock and Gemini use the path.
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
