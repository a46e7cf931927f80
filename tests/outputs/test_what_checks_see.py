"""Every accepted path is really checked, and a check cannot change what it is shown."""

import base64
import enum
import gc
import uuid
import weakref
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from typing import Annotated, Literal

import pytest
from langchain_core.messages import HumanMessage
from pydantic import AfterValidator, BaseModel, Field, create_model, field_validator

from aot_chain import AoTOutputParser, AoTRunnable, Budget, Task, Unsolved
from tests.outputs.samples import Basket, Item, basket, checked, model, not_bad, told


class Mail(BaseModel):
    kind: Literal["mail"]
    from_: str = Field(alias="from")


class Chat(BaseModel):
    kind: Literal["chat"]
    sender: str = Field(alias="from")


class Note(BaseModel):
    kind: Literal["note"]


class Inbox(BaseModel):
    items: list[Mail | Chat | Note]


class Open(BaseModel, extra="allow"):
    name: str


class Flattened(BaseModel):
    tags: Annotated[list[str], AfterValidator(",".join)] = []
    item: Annotated[Item, AfterValidator(str)] | None = None


@dataclass
class Login:
    word: InitVar[str]


@pytest.mark.parametrize(
    ("schema", "path", "reply"),
    [
        (Inbox, "items[*].from", {"items": [{"kind": "mail", "from": "bad"}]}),
        (Inbox, "items[*].from", {"items": [{"kind": "chat", "from": "bad"}]}),
        (Open, "[*]", {"name": "a", "other": "bad"}),
        (Flattened, "tags[*]", {"tags": ["a", "bad"]}),
        (Flattened, "item.name", {"item": {"name": "bad", "price": 1}}),
        (Login, "word", {"word": "bad"}),
    ],
)
def test_a_value_is_checked_wherever_validation_puts_it(schema, path, reply):
    with pytest.raises(Unsolved, match="bad is not sold"):
        checked(schema, reply, checks={path: not_bad}).invoke("go")


def test_a_key_that_its_member_of_a_union_ignores_is_not_checked():
    reply = {"items": [{"kind": "note", "from": "bad"}]}
    assert checked(Inbox, reply, checks={"items[*].from": not_bad}).invoke("go").items


def test_a_schema_that_a_check_would_use_up_is_an_error():
    schema = create_model("Lazy", tags=(Iterable[str], ...))
    with pytest.raises(ValueError, match="make it a list"):
        checked(schema, {}, checks={"tags[*]": not_bad})


@pytest.mark.parametrize("schema", [Basket, Basket.model_json_schema()])
@pytest.mark.parametrize("path", ["$", "items", "items[*]"])
def test_a_check_cannot_change_the_answer(call, schema, path):
    def wreck(value, request):
        for inner in value if isinstance(value, list) else ():
            wreck(inner, request)
        fields = getattr(value, "__dict__", value)
        for inner in fields.values() if isinstance(fields, dict) else ():
            wreck(inner, request)
        if isinstance(fields, dict | list):
            fields.clear()

    output = call(checked(schema, basket("a", "b"), checks={path: wreck}))
    assert Basket.model_validate(output).model_dump() == basket("a", "b")


LEASE = "Rent is due monthly."
ENCODED = base64.b64encode(LEASE.encode()).decode()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": LEASE}},
        {"type": "document", "source": {"type": "content", "content": [LEASE]}},
        {"type": "text-plain", "text": LEASE, "mime_type": "text/plain"},
        {"type": "file", "base64": ENCODED, "mime_type": "text/plain"},
        {"type": "file", "file": {"file_data": f"data:text/plain;base64,{ENCODED}"}},
        {"type": "search_result", "source": "a", "content": [{"type": "text", "text": LEASE}]},
    ],
)
def test_a_check_sees_a_text_document(block):
    seen = []
    chain = checked(Basket, basket(), checks={"shop": lambda _, request: seen.append(request)})
    chain.invoke([HumanMessage([block, {"type": "text", "text": "When?"}])])
    assert seen == [f"{LEASE}\n\nWhen?"]


def test_a_reason_loses_only_its_secrets():
    reason = "no key_ring_2024 at postgres://app:hunter2secret@db with sk-abcdef1234567890"

    class Customer(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def exists(cls, name):
            raise ValueError(reason)

    for schema, checks in (Customer, {}), (Item, {"name": lambda *_: reason}):
        chain = checked(schema, {"name": "a", "price": 1}, checks=checks, include_raw=True)
        seen = str(chain.invoke("go")) + told(chain, 1)
        assert "hunter2" not in seen and "abcdef" not in seen
        assert "no key_ring_2024 at postgres://***@db with ***" in told(chain, 1)


def test_a_steps_reason_reaches_the_model_with_the_value_that_it_names():
    llm = model(*({"name": f"Thing{n}", "price": 1} for n in range(9)))
    task = Task(
        "Pack.", step=Item, check=lambda s, _: f"there is no {s[-1].name}", done=lambda *_: True
    )
    AoTRunnable(task, llm, resume="steps", budget=Budget(queries=5)).invoke("go")
    assert "there is no Thing0" in llm.requests[-1][-1].text


@pytest.mark.parametrize(("step", "reply"), [(str, r'1. "\d+"'), (Item, r'1. {"name": "\d+"}')])
def test_a_steps_bad_escape_is_named(step, reply):
    chain = AoTRunnable(Task("Go.", step=step), model(reply)) | AoTOutputParser(strict=False)
    assert "backslash" in chain.invoke("go").failure.message


def test_a_plan_returns_the_generated_defaults_that_its_check_saw():
    class Job(BaseModel):
        name: str
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    class Shift(BaseModel):
        jobs: list[Job]

    seen = []
    task = Task("Go.", step=Shift, check=lambda s, _: seen.append(s[-1]), done=lambda *_: True)
    chain = AoTRunnable(task, model('1. {"jobs": [{"name": "a"}]}')) | AoTOutputParser(task)
    assert chain.invoke("go").answer == seen


def test_an_enum_member_keeps_nothing_of_a_request():
    class Tag(enum.Enum):
        A = "a"

    schema = create_model("Tags", tags=(list[Tag], ...))
    chain = checked(schema, {"tags": ["a"]}, check=lambda *_: None)
    gc.collect()
    before = len(weakref.finalize._registry)
    for _ in range(20):
        chain.invoke("go")
    gc.collect()
    assert len(weakref.finalize._registry) <= before
