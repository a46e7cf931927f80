"""Storing a `Result` in a message's metadata as versioned JSON data, and reading it back."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata

from aot_chain.result import Result

KEY = "aot_chain"


def message_fields(result: Result) -> dict[str, Any]:
    """Return the `AIMessage` arguments that carry a result. Unknown usage is left out."""
    fields: dict[str, Any] = {
        "response_metadata": {KEY: result.model_dump(mode="json", exclude={"text"})}
    }
    read = result.usage.input_tokens
    written = result.usage.output_tokens
    if read is not None and written is not None:
        total = read + written
        fields["usage_metadata"] = UsageMetadata(
            input_tokens=read, output_tokens=written, total_tokens=total
        )
    return fields


def stored_result(message: BaseMessage) -> dict[str, Any] | None:
    """Return the `Result` that a message carries, as JSON data, or None if it carries none."""
    stored = message.response_metadata.get(KEY)
    return {**stored, "text": str(message.text)} if stored else None


def as_message(given: Any) -> Any:
    """Wrap a result's JSON data in a message. Return any other input unchanged."""
    if isinstance(given, dict) and {"task", "status"} <= given.keys():
        return AIMessage(given.get("text", ""), response_metadata={KEY: given})
    return given
