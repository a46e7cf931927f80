"""A result in the user's types survives JSON and pickle."""

import pickle
from datetime import datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from aot_chain import AoTOutputParser, Result, Task, Unsolved
from tests.samples import listed, scripted


class Aliased(BaseModel):
    origin: str = Field(alias="from")


class OneWay(BaseModel):
    origin: str = Field(validation_alias="from", serialization_alias="start")


class Converted(BaseModel):
    seconds: Annotated[int, AfterValidator(lambda minutes: 60 * minutes)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    at: datetime
    late: bool = False


CASES = [
    (Aliased, '{"from": "Oslo"}'),
    (OneWay, '{"from": "Oslo"}'),
    (Converted, '{"seconds": 5}'),
    (Strict, '{"at": "2030-01-02T10:00:00"}'),
    (Aliased | Strict, '{"from": "Oslo"}'),
]


@pytest.mark.parametrize(("step", "text"), CASES)
def test_a_typed_result_round_trips_through_json_pickle_and_examples(run, step, text):
    task = Task("Go.", step=step)
    result = run(scripted(task, listed(text)), "go", task=task)
    assert Result[list[step]].model_validate_json(result.model_dump_json()) == result
    assert type(result).model_validate(result.model_dump(mode="json")) == result
    assert pickle.loads(pickle.dumps(result)) == result
    taught = Task("Go.", step=step, examples=[result])
    shown = scripted(taught, listed(text))
    shown.invoke("go")
    assert AoTOutputParser(task, "go").parse(shown.llm.requests[0][2].text).answer == result.answer


def test_json_holds_the_defaults_and_later_changes(run):
    task = Task("Go.", step=Strict)
    result = run(scripted(task, listed(CASES[3][1])), "go", task=task)
    assert result.model_dump(mode="json")["answer"][0]["late"] is False
    result.answer[0].late = True
    assert result.model_dump(mode="json")["answer"][0]["late"] is True


def test_a_failed_result_with_no_answer_round_trips():
    task = Task("Go.", step=Aliased)
    with pytest.raises(Unsolved) as raised:
        AoTOutputParser(task, "go").parse("Sorry.")
    result = pickle.loads(pickle.dumps(raised.value)).result
    assert type(result).model_validate_json(result.model_dump_json()) == result
