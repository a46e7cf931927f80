"""Each provider's wire format for replies, usage and errors, as its documentation gives it."""

import json
import re
import struct
from dataclasses import replace
from zlib import crc32

PROMPT_TOKENS = 100
SIGNATURE = "c2lnbmVk"


def pieces(text):
    return re.findall(r"\d+|[A-Za-z]+| ?[^\sA-Za-z\d]|\s", text)


def written(reply):
    return len(pieces(reply.text + (reply.arguments or ""))) + reply.reasoning


def data(event):
    return f"data: {json.dumps(event)}\n\n"


class OpenAI:
    """OpenAI's chat completions protocol, also used by Azure, DeepSeek and most servers."""

    garbled = "data: keepalive\n\n"

    @staticmethod
    def limit(body):
        return body.get("max_completion_tokens") or body.get("max_tokens")

    @staticmethod
    def error(reply):
        return {"error": {"message": reply.text, "type": "error"}}, {}

    @staticmethod
    def failure(code):
        return data({"error": {"message": "It failed.", "type": code, "code": code}})

    @staticmethod
    def usage(reply):
        return {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": written(reply),
            "total_tokens": PROMPT_TOKENS + written(reply),
            "prompt_tokens_details": {"cached_tokens": reply.cached[0]},
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning},
        }

    @classmethod
    def whole(cls, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.finish == "refusal":
            message, reply = message | {"refusal": "I can't help."}, replace(reply, finish="stop")
        for number, (name, arguments) in enumerate(reply.calls, 1):
            function = {"name": name, "arguments": arguments}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        choice = {"index": 0, "message": message, "finish_reason": reply.finish}
        about = {"id": "c", "object": "chat.completion", "created": 1, "model": "m"}
        about["system_fingerprint"] = "fp"
        return about | {"choices": [choice], "usage": cls.usage(reply)}

    @staticmethod
    def event(**more):
        return data(
            {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"} | more
        )

    @classmethod
    def opening(cls, reply):
        return [cls.delta({"role": "assistant", "content": ""})]

    @classmethod
    def delta(cls, delta, finish=None, **more):
        return cls.event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}], **more)

    @classmethod
    def tool_call(cls, name, arguments, number=1):
        first = {
            "id": f"call_{number}",
            "type": "function",
            "function": {"name": name, "arguments": ""},
        }
        rest = ({"function": {"arguments": piece}} for piece in pieces(arguments))
        return [
            cls.delta({"tool_calls": [{"index": number - 1, **call}]}) for call in (first, *rest)
        ]

    @classmethod
    def token(cls, text, listed):
        logprobs = listed and {"content": listed}
        return cls.event(choices=[{"index": 0, "delta": {"content": text}, "logprobs": logprobs}])

    @classmethod
    def closing(cls, reply, body):
        if reply.finish == "refusal":
            events = [cls.delta({"refusal": "I can't help."}), cls.delta({}, "stop")]
        else:
            events = [cls.delta({}, reply.finish)]
        if body.get("stream_options"):
            events.append(cls.event(choices=[], usage=cls.usage(reply)))
        return [*events, "data: [DONE]\n\n"]


class Groq(OpenAI):
    @classmethod
    def tool_call(cls, name, arguments):
        call = {"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}
        return [cls.delta({"tool_calls": [call]})]

    @classmethod
    def closing(cls, reply, body):
        return [cls.delta({}, reply.finish, x_groq={"usage": cls.usage(reply)}), "data: [DONE]\n\n"]


class OpenRouter(OpenAI):
    @staticmethod
    def error(reply):
        return {"error": {"message": reply.text, "code": reply.status}}, {}

    @classmethod
    def failure(cls, code):
        status = 402 if code == "insufficient_quota" else 502
        return cls.event(choices=[], error={"message": "It failed.", "code": status})


class Responses(OpenAI):
    _THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}

    @staticmethod
    def limit(body):
        return body.get("max_output_tokens")

    @staticmethod
    def event(kind, **more):
        return f"event: response.{kind}\n{data({'type': f'response.{kind}', **more})}"

    @staticmethod
    def response(**more):
        fixed = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "tools": []}
        return fixed | {"output": [], "parallel_tool_calls": False, "tool_choice": "auto"} | more

    @staticmethod
    def message(*parts):
        return {"type": "message", "id": "msg_1", "role": "assistant", "content": list(parts)}

    @classmethod
    def failure(cls, code):
        error = {"code": code, "message": "It failed."}
        return cls.event("failed", response=cls.response(status="failed", error=error))

    @classmethod
    def whole(cls, reply):
        usage = {
            "input_tokens": PROMPT_TOKENS,
            "output_tokens": written(reply),
            "total_tokens": PROMPT_TOKENS + written(reply),
            "input_tokens_details": {"cached_tokens": reply.cached[0]},
            "output_tokens_details": {"reasoning_tokens": reply.reasoning},
        }
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        ending = cut if reply.finish == "length" else {"status": "completed"}
        calls = [
            {"type": "function_call", "id": "fc_1", "call_id": "c", "name": name, "arguments": args}
            for name, args in reply.calls
        ]
        return cls.response(output=[cls.message(text), *calls], usage=usage, **ending)

    @classmethod
    def opening(cls, reply):
        thought = [
            cls.event(f"output_item.{stage}", output_index=0, item=cls._THOUGHT)
            for stage in ("added", "done")
        ]
        return [
            cls.event("created", response=cls.response(status="in_progress")),
            *(thought if reply.reasoning else ()),
            cls.event("output_item.added", output_index=1, item=cls.message()),
        ]

    @classmethod
    def delta(cls, delta):
        place = {"item_id": "msg_1", "output_index": 1, "content_index": 0}
        return cls.event("output_text.delta", delta=delta["content"], **place)

    @classmethod
    def tool_call(cls, name, arguments):
        item = {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "c",
            "name": name,
            "arguments": "",
        }
        place = {"item_id": "fc_1", "output_index": 2}
        rest = (
            cls.event("function_call_arguments.delta", delta=p, **place) for p in pieces(arguments)
        )
        return [cls.event("output_item.added", output_index=2, item=item), *rest]

    @classmethod
    def closing(cls, reply, body):
        response = cls.whole(reply) | {"text": body.get("text")}
        return [cls.event(response["status"], response=response)]


class Anthropic(OpenAI):
    garbled = "event: content_block_delta\ndata: keepalive\n\n"

    @staticmethod
    def event(kind, **more):
        return f"event: {kind}\n{data({'type': kind, **more})}"

    @classmethod
    def failure(cls, code):
        return cls.event("error", error={"type": "overloaded_error", "message": "Overloaded"})

    @staticmethod
    def usage(reply):
        return {
            "input_tokens": PROMPT_TOKENS - sum(reply.cached),
            "cache_read_input_tokens": reply.cached[0],
            "cache_creation_input_tokens": reply.cached[1],
            "output_tokens": written(reply),
        }

    @classmethod
    def whole(cls, reply):
        thought = {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}
        blocks = [thought] * bool(reply.reasoning)
        blocks += [{"type": "text", "text": reply.text}] * bool(reply.text)
        blocks += [
            {
                "type": "tool_use",
                "id": f"toolu_{n}",
                "name": name,
                "input": json.loads(args or "{}"),
            }
            for n, (name, args) in enumerate(reply.calls, 1)
        ]
        about = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
        ending = {"stop_reason": cls.reason(reply), "usage": cls.usage(reply)}
        return about | ending | {"content": blocks}

    @classmethod
    def opening(cls, reply):
        message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
        block = {"type": "thinking", "thinking": "", "signature": ""}
        thought = [
            cls.event("content_block_start", index=0, content_block=block),
            cls.event(
                "content_block_delta", index=0, delta={"type": "thinking_delta", "thinking": "Hm."}
            ),
            cls.event(
                "content_block_delta",
                index=0,
                delta={"type": "signature_delta", "signature": SIGNATURE},
            ),
            cls.event("content_block_stop", index=0),
        ]
        return [
            cls.event(
                "message_start",
                message=message | {"usage": cls.usage(reply) | {"output_tokens": 1}},
            ),
            *(thought if reply.reasoning else ()),
            cls.event("content_block_start", index=1, content_block={"type": "text", "text": ""}),
        ]

    @classmethod
    def delta(cls, delta):
        text = {"type": "text_delta", "text": delta["content"]}
        return cls.event("content_block_delta", index=1, delta=text)

    @classmethod
    def tool_call(cls, name, arguments, number=1):
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        deltas = ({"type": "input_json_delta", "partial_json": p} for p in pieces(arguments))
        rest = (cls.event("content_block_delta", index=number + 1, delta=delta) for delta in deltas)
        return [cls.event("content_block_start", index=number + 1, content_block=block), *rest]

    @staticmethod
    def reason(reply):
        return {"stop": "end_turn", "length": "max_tokens"}.get(reply.finish, reply.finish)

    @classmethod
    def closing(cls, reply, body):
        return [
            cls.event("content_block_stop", index=1),
            cls.event(
                "message_delta", delta={"stop_reason": cls.reason(reply)}, usage=cls.usage(reply)
            ),
            cls.event("message_stop"),
        ]


def _frame(headers, payload):
    """Encode one message of Amazon's binary event stream."""
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack(">I", crc32(prelude)) + head + payload
    return message + struct.pack(">I", crc32(message))


class Bedrock:
    garbled = _frame({":message-type": "event", ":event-type": "messageStop"}, b"{}")[:-1] + b"?"
    _ERRORS = {
        400: "ValidationException",
        403: "AccessDeniedException",
        429: "ThrottlingException",
        503: "ServiceUnavailableException",
    }

    @staticmethod
    def limit(body):
        return body.get("inferenceConfig", {}).get("maxTokens")

    @classmethod
    def error(cls, reply):
        return {"message": reply.text}, {"x-amzn-errortype": cls._ERRORS[reply.status]}

    @staticmethod
    def failure(code):
        kind = {":message-type": "exception", ":exception-type": "modelStreamErrorException"}
        return _frame(kind, b'{"message": "It failed."}')

    @staticmethod
    def event(kind, **more):
        return _frame({":message-type": "event", ":event-type": kind}, json.dumps(more).encode())

    @classmethod
    def opening(cls, reply):
        thought = [
            cls.event("contentBlockDelta", contentBlockIndex=0, delta={"reasoningContent": part})
            for part in ({"text": "Hm."}, {"signature": SIGNATURE})
        ]
        return [cls.event("messageStart", role="assistant"), *(thought if reply.reasoning else ())]

    @classmethod
    def delta(cls, delta):
        return cls.event("contentBlockDelta", contentBlockIndex=1, delta={"text": delta["content"]})

    @classmethod
    def tool_call(cls, name, arguments):
        start = {"toolUse": {"toolUseId": "t1", "name": name}}
        deltas = ({"toolUse": {"input": piece}} for piece in pieces(arguments))
        rest = (cls.event("contentBlockDelta", contentBlockIndex=2, delta=d) for d in deltas)
        return [cls.event("contentBlockStart", contentBlockIndex=2, start=start), *rest]

    @staticmethod
    def usage(reply):
        return {
            "inputTokens": PROMPT_TOKENS - sum(reply.cached),
            "cacheReadInputTokens": reply.cached[0],
            "cacheWriteInputTokens": reply.cached[1],
            "outputTokens": written(reply),
            "totalTokens": PROMPT_TOKENS + written(reply),
        }

    @classmethod
    def whole(cls, reply):
        blocks = [{"text": reply.text}] * bool(reply.text) + [
            {"toolUse": {"toolUseId": "t1", "name": name, "input": json.loads(arguments)}}
            for name, arguments in reply.calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": Anthropic.reason(reply),
            "usage": cls.usage(reply),
            "metrics": {"latencyMs": 1},
        }

    @classmethod
    def closing(cls, reply, body):
        return [
            cls.event("messageStop", stopReason=Anthropic.reason(reply)),
            cls.event("metadata", usage=cls.usage(reply), metrics={"latencyMs": 1}),
        ]


class Gemini:
    """Gemini's protocol, which reports usage during the stream as running totals."""

    garbled = OpenAI.garbled

    @staticmethod
    def limit(body):
        return body["generationConfig"].get("maxOutputTokens")

    @staticmethod
    def error(reply):
        return {"error": {"code": reply.status, "message": reply.text, "status": "FAILED"}}, {}

    @staticmethod
    def failure(code):
        return data({"error": {"code": 503, "message": "It failed.", "status": "UNAVAILABLE"}})

    @staticmethod
    def usage(reply, text_tokens):
        return {
            "promptTokenCount": PROMPT_TOKENS,
            "cachedContentTokenCount": reply.cached[0],
            "candidatesTokenCount": text_tokens,
            "thoughtsTokenCount": reply.reasoning,
            "totalTokenCount": PROMPT_TOKENS + text_tokens + reply.reasoning,
        }

    @classmethod
    def event(cls, part, usage=None, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, **more}
        return data({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"})

    @classmethod
    def whole(cls, reply):
        parts = [{"text": reply.text}] + [
            {"functionCall": {"name": name, "args": json.loads(arguments)}}
            for name, arguments in reply.calls
        ]
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        usage = cls.usage(reply, len(pieces(reply.text)))
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}

    @classmethod
    def opening(cls, reply):
        if reply.finish == "blocked":
            return [data({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})]
        return [cls.event({"text": ""}, cls.usage(reply, 0))]

    @classmethod
    def delta(cls, delta):
        return cls.event({"text": delta["content"]})

    @classmethod
    def tool_call(cls, name, arguments):
        return [cls.event({"functionCall": {"name": name, "args": json.loads(arguments)}})]

    @classmethod
    def closing(cls, reply, body):
        if reply.finish == "blocked":
            return []
        part = {"text": ""} | ({"thoughtSignature": SIGNATURE} if reply.reasoning else {})
        reason = "MAX_TOKENS" if reply.finish == "length" else reply.finish.upper()
        return [cls.event(part, cls.usage(reply, len(pieces(reply.text))), finishReason=reason)]


class Ollama:
    garbled = "keepalive\n"
    whole = OpenAI.whole

    @staticmethod
    def limit(body):
        return body.get("options", {}).get("num_predict")

    @staticmethod
    def error(reply):
        return {"error": reply.text}, {}

    @staticmethod
    def failure(code):
        return '{"error": "It failed."}\n'

    @staticmethod
    def opening(reply):
        return []

    @staticmethod
    def delta(delta, **more):
        message = {"role": "assistant", **delta}
        return json.dumps({"model": "m", "message": message, "done": False, **more}) + "\n"

    @classmethod
    def token(cls, text, listed):
        return cls.delta({"content": text}, logprobs=listed)

    @classmethod
    def tool_call(cls, name, arguments):
        call = {"function": {"name": name, "arguments": json.loads(arguments)}}
        return [cls.delta({"content": "", "tool_calls": [call]})]

    @classmethod
    def closing(cls, reply, body):
        counts = {"prompt_eval_count": PROMPT_TOKENS, "eval_count": written(reply)}
        return [cls.delta({"content": ""}, done=True, done_reason=reply.finish, **counts)]


_BY_PATH = {
    "/messages": Anthropic,
    "/api/chat": Ollama,
    "/responses": Responses,
    "/converse": Bedrock,
    "enerateContent": Gemini,
    "/groq/": Groq,
    "/openrouter/": OpenRouter,
}


def protocol_of(path):
    return next((protocol for part, protocol in _BY_PATH.items() if part in path), OpenAI)
