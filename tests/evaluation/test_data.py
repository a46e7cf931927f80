"""Tests of reading data sets as they are published and saved, and of choosing their columns."""

import json
import sys

import pytest
from pydantic import BaseModel

from aot_chain import InvalidProblem, Task, compare
from aot_chain.testing import ScriptedChatModel
from tests.samples import ANSWER, dinners

SVAMP = {
    "ID": "chal-1",
    "Body": "Each pack costs 76 dollars, less a discount of 25.",
    "Question": "What does a pack cost?",
    "Equation": "( 76.0 - 25.0 )",
    "Answer": 51.0,
    "Type": "Subtraction",
}
WHOLE = f"{SVAMP['Body']}\n{SVAMP['Question']}"


def bench(data, task="qa", reply="Answer: 51", **settings):
    """Run the `io` method on the data, and return the model's requests and the report."""
    llm = ScriptedChatModel(reply)
    report = compare(task, "io", llm, data=data, concurrency=1, progress=False, **settings)
    return [messages[-1].text for messages in llm.requests], report


def success(report):
    return report.scores["io"]["success"].mean


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("more", [{}, {"question_concat": WHOLE.replace("\n", " ")}])
def test_a_body_is_sent_with_its_question(more):
    asked, report = bench([SVAMP | more])
    assert asked == [WHOLE] and success(report) == 1
    assert "question: 'Body', 'Question'; answer: 'Answer'; passed over: 'ID'" in report.columns
    assert report.columns in report.to_markdown().replace("\\", "")


def test_rows_in_the_formats_of_countdown_and_mgsm_are_read():
    rows = [{"target": 37, "nums": [40, 10, 7]}]
    assert success(bench(rows, "game24", "<answer> (40 - 10) + 7 </answer>")[1]) == 1
    for working in (None, "Schritt für Schritt: 76 - 25 = 51. Die Antwort ist 51."):
        row = {"question": "?", "answer": working, "answer_number": 51, "equation_solution": None}
        assert success(bench([row])[1]) == 1


@pytest.mark.parametrize(
    ("name", "text", "questions"),
    [
        ("a.csv", "question\nWhat is 1,200 + 5?\n", ["What is 1,200 + 5?"]),
        ("a.csv", 'question\n"A, ""b""?"\nc;d ,e\n', ['A, "b"?', "c;d ,e"]),
        ("a.txt", 'Questions\n"Emma" is by,  whom?\n', ['"Emma" is by,  whom?']),
        ("a.txt", "Why?\nHow?\nQuery, in SQL, the names…\nWho?", None),
        ("a.txt", "Query, in SQL, the names\nWhy, oh, why?", None),
        ("a.txt", "Why?\nQuestion\nHow?", None),
        ("a.json", '{"question": "Why?"}\n{"question": "How?"}', ["Why?", "How?"]),
        ("a.jsonl", '[\n{"question": "Why?"},\n{"question": "How?"}]', ["Why?", "How?"]),
        ("a.csv", f"question,answer\n{'long ' * 30_000}?,51", [f"{'long ' * 30_000}?"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_questions_are_sent_as_written(file, name, text, questions):
    assert bench(file(name, text))[0] == (questions or text.split("\n"))


@pytest.mark.parametrize(
    "cell", ['"[""Lutetia"", ""Paris""]"', "\"['A', 'Paris']\"", "['A' 'Paris']"]
)
def test_a_cell_may_list_the_accepted_answers(file, cell):
    data = file("a.csv", f"question,answer\nWhere?,{cell}")
    assert success(bench(data, reply="Answer: Paris")[1]) == 1


def test_a_thousands_separator_is_read_and_a_missing_answer_is_an_error(file):
    (asked,), _ = bench(file("a.csv", 'numbers,target\n1 2 3,"1,200"'), "game24")
    assert asked.endswith("Target: 1200")
    with pytest.raises(InvalidProblem, match="problem 2 has no answer"):
        bench([{"question": "Why?", "answer": answer} for answer in (1, float("nan"))])


def test_lines_above_the_header_are_reported_as_ignored(file):
    _, report = bench(file("a.csv", "My questions\n\nquestion,answer\nWhy?,51"))
    assert "passed over above the header: line 1" in report.columns


class Trip(BaseModel):
    city: str
    wishes: str = ""


@pytest.mark.parametrize(
    ("task", "row", "column"),
    [
        ("qa", {"question": "Which?", "choices": ["red", "blue"]}, "choices"),
        ("qa", {"question": "Which?", "A": "red", "B": "blue"}, "A"),
        ("qa", {"question": "How many?", "story": "Ann has three hens."}, "story"),
        ("qa", {"question": "What is this?", "picture": "hen.png"}, "picture"),
        ("qa", {"input": "2, 3", "instruction": "Add these two numbers."}, "instruction"),
        ("qa", {"question": "Why?", "prompt": "Answer as a poet would."}, "prompt"),
        ("game24", {"numbers": "1 2 3 4", "goal": 10}, "goal"),
        (dinners(input=Trip), {"city": "Rome", "wish": "no stairs"}, "wish"),
        (dinners(input=None), {"from": 1, "by": 2, "target": 9}, "target"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_column_that_may_be_part_of_the_problem_is_not_passed_over(task, row, column):
    with pytest.raises(InvalidProblem, match=f"'{column}' may be part of the problem.*--columns"):
        bench([row], task)


def test_columns_that_describe_a_row_are_passed_over():
    about = {"question_id": 7, "Category": "Sums of two numbers", "seconds": 4.5, "set": "dev"}
    asked, report = bench([{"question": "Why?", "answer": 51, "solution": "Add them up."} | about])
    assert asked == ["Why?"] and "passed over: 'solution', 'question_id'" in report.columns


@pytest.mark.parametrize(
    ("columns", "question"),
    [
        ("Frage", "Welche?"),
        ("Frage, choices", 'Frage: Welche?\nchoices: ["rot", "blau"]'),
        ("question=frage+Choices,answer=answer", 'Frage: Welche?\nchoices: ["rot", "blau"]'),
        (["Frage", "answer"], "Welche?"),
        ({"question": "Frage"}, "Welche?"),
    ],
)
def test_the_columns_option_chooses_the_columns_to_send(columns, question):
    row = {"Frage": "Welche?", "choices": ["rot", "blau"], "answer": 51}
    asked, report = bench([row], columns=columns)
    assert asked == [question] and success(report) == 1


def test_the_columns_option_names_fields_and_helps_to_find_the_header(file):
    data = file("a.csv", "Spiele\nZahlen;Ziel\n1 2 3 4;10")
    (asked,), _ = bench(data, "game24", columns="numbers=Zahlen,target=Ziel")
    assert asked.endswith("4 3 2 1\nTarget: 10")
    data = file("b.csv", "a,b,c,d\n4,9,10,13")
    assert success(bench(data, "game24", ANSWER, columns="numbers=a+b+c+d")[1]) == 1


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("question,b\nWhy?,1", "question,c", "no values in a column 'c'; its columns are question"),
        ("question,b\nWhy?,1", "riddle=b", "qa has no field 'riddle'"),
        ("question,b,b\nWhy?,1,2", None, "line 1: two columns are named 'b'"),
        ("Frage,Antwort\nWarum?,1", None, "line 1: no header.*--columns"),
        ("Why?\nHow?\nQuery, in SQL, the names\nWho?", None, "line 1: no header"),
    ],
)
def test_a_bad_choice_of_columns_or_a_bad_header_is_an_error(file, text, columns, cause):
    with pytest.raises(InvalidProblem, match=cause):
        bench(file("a.csv", text), columns=columns)


def test_bench_says_which_columns_it_uses(cli, server, file, tmp_path):
    server.script("Answer: 51")
    data = file("a.json", json.dumps([SVAMP | {"hint": "Take one from the other."}]))
    command = ["bench", "qa", "--methods", "io", "-m", "openai:m", "--data", data]
    refused = cli(*command, "--out", tmp_path / "run")
    assert refused.returncode == 2 and '--columns "Body,Question"' in refused.stderr
    done = cli(*command, "--out", tmp_path / "run", "--columns", "Body,Question")
    assert "passed over: 'ID', 'Equation', 'Type', 'hint'" in done.stderr
    assert len(server.requests) == 1 and "100.0%" in done.stdout


GAMES = {"nums": [[4, 9, 10, 13], [1, 2, 3, 4]], "target": [float("nan"), 10]}
ASKED = ["Answer at once: 13 10 9 4", "Answer at once: 4 3 2 1\nTarget: 10"]


def test_a_pandas_frame_and_a_parquet_file(tmp_path):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    pandas.DataFrame(GAMES).to_parquet(path := tmp_path / "a.parquet")
    for data in (pandas.DataFrame(GAMES), path, pandas.read_parquet(path)):
        assert bench(data, "game24")[0] == ASKED
    pandas.DataFrame(GAMES).to_csv(tmp_path / "a.csv")
    assert bench(tmp_path / "a.csv", "game24")[0] == ASKED


class Dataset:
    """A stand-in for `datasets.Dataset`, with only the members that reading its rows needs."""

    column_names = list(GAMES)

    def __iter__(self):
        return (dict(zip(GAMES, row, strict=True)) for row in zip(*GAMES.values(), strict=True))


def test_a_hugging_face_data_set_or_slice_is_read_but_a_dict_of_splits_is_refused():
    assert bench(Dataset(), "game24")[0] == bench(GAMES, "game24")[0] == ASKED
    with pytest.raises(InvalidProblem, match="'train', 'test': pass one split"):
        bench({"train": Dataset(), "test": Dataset()})


def test_an_excel_workbook(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Sums")
    for row in (["Week 1"], [], ["Question", "Answer"], ["What is 1,200 + 5?", 51]):
        sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    asked, report = bench(path)
    assert asked == ["What is 1,200 + 5?"] and success(report) == 1
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InvalidProblem, match="several sheets"):
        bench(path)


@pytest.mark.parametrize(
    ("name", "module"), [("a.xlsx", "openpyxl"), ("a.parquet", "pyarrow.parquet")]
)
def test_a_damaged_file_and_a_missing_reader_are_named(file, monkeypatch, name, module):
    pytest.importorskip(module)
    with pytest.raises(InvalidProblem, match="is not a readable"):
        bench(file(name, "question\nWhy?"))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"save it as .* `data` extra"):
        bench(file(name, ""))


@pytest.mark.parametrize(("name", "advice"), [("a.xls", "save it as CSV"), ("a.csv.gz", "unpack")])
def test_an_unsupported_file_type_gets_advice(file, name, advice):
    with pytest.raises(InvalidProblem, match=advice):
        bench(file(name, "question\nWhy?"))


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_task_with_no_input_model_gets_any_columns(tmp_path, delimiter):
    seen = []
    task = Task("Plan.", step=str, check=lambda _, request: seen.append(request))
    text = 'city,budget (EUR)\nParis,"120,5"\n'.replace("y,", f"y{delimiter}")
    (path := tmp_path / "rows.csv").write_text(text.replace("s,", f"s{delimiter}"))
    compare(task, "aot", ScriptedChatModel("1. a"), data=path, progress=False)
    assert seen == [{"city": "Paris", "budget (EUR)": "120,5"}]
    path.write_text("Paris,120\nRome,80\n")
    with pytest.raises(InvalidProblem, match="header"):
        compare(task, "aot", ScriptedChatModel("1. a"), data=path, progress=False)
