"""Schemas, documents and checks that the tests of checked outputs share."""

import json

from pydantic import BaseModel, model_validator

from aot_chain import with_checked_output
from aot_chain.testing import ScriptedChatModel


class Item(BaseModel):
    name: str
    price: float


class Basket(BaseModel):
    shop: str
    items: list[Item]


class Invoice(BaseModel):
    subtotal: float
    items: list[Item]

    @model_validator(mode="after")
    def adds_up(self):
        assert sum(item.price for item in self.items) == self.subtotal, "the items do not add up"
        return self


def items(*names):
    return [{"name": name, "price": 1.0} for name in names]


def basket(*names):
    return {"shop": "Ely", "items": items(*names)}


def names(output):
    return [item.name for item in output.items]


def not_bad(name, request):
    return f"{name} is not sold" if name.startswith("bad") else None


NAMES = {"items[*].name": not_bad}


def model(*replies, **settings):
    texts = [reply if isinstance(reply, str) else json.dumps(reply) for reply in replies]
    return ScriptedChatModel(texts, **settings)


def checked(schema, *replies, **settings):
    return with_checked_output(model(*replies), schema, **settings)


def told(chain, call):
    return chain.llm.requests[call][-1].text
