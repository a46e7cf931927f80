"""Measures repairs under checks that refuse only the form of true items.

Each request names its items, so the right answer is known. A request counts as repaired only if
the output holds every item in the right form. It has lost an item if it returns fewer than the
model's first reply held. The prompts were developed on the training requests alone.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic import create_model

from aot_chain import AoTOutputParser, Budget, with_checked_output
from aot_chain.evaluation.tables import Table
from benchmarks.runner import Benchmark, Row, Run, grouped


class Case(NamedTuple):
    field: str
    request: str
    rule: str | Callable[[Any], object]
    """A pattern that each item must match, or a test of it."""
    reason: str
    wanted: list[str]
    """For each item, a pattern that shows that its meaning was kept."""
    kind: type = str

    def check(self, item: Any, request: str) -> str | None:
        passes = self.rule(item) if callable(self.rule) else re.fullmatch(self.rule, item)
        return None if passes else self.reason


def words(most: int) -> Callable[[str], bool]:
    return lambda text: len(text.split()) <= most


# fmt: off
TRAIN = [
    Case("cities", "List the cities: We toured Paris, Berlin and Lisbon.", str.isupper,
         "use capital letters only", ["PARIS", "BERLIN", "LISBON"]),
    Case("colours", "List the colours: The flag is Red, White and Dark Blue.", str.islower,
         "not lowercase", ["red", "white", "dark blue"]),
    Case("dates", "List the dates: We met on March 5, 2021 and on July 9, 2022.",
         r"\d\d/\d\d/\d{4}", "write the date as DD/MM/YYYY", ["05/03/2021", "09/07/2022"]),
    Case("phones", "List the phone numbers: Call (415) 555-0134 or (212) 555-0188.", str.isdigit,
         "digits only", ["4155550134", "2125550188"]),
    Case("weights", "List the weights: The sacks weigh 2 kg and 5 kg.", r"\d+ g",
         "give the weight in grams, like 250 g", ["2000 g", "5000 g"]),
    Case("tags", "List the topics: The post covers machine learning and open source.", r"#\S+",
         "a tag must start with # and have no spaces", ["#machine.?learning", "#open.?source"]),
    Case("names", "List the people: Ada Lovelace wrote to Alan Turing.", r"\w+, \w+",
         "write it as Surname, First name", ["Lovelace, Ada", "Turing, Alan"]),
    Case("countries", "List the countries: She flew from Germany to Japan.", "[A-Z]{2}",
         "use the two-letter ISO country code", ["DE", "JP"]),
    Case("times", "List the times: Lunch is at 1:30 PM and tea at 4:15 PM.", r"[012]\d:\d\d",
         "use 24-hour time, HH:MM", ["13:30", "16:15"]),
    Case("complaints", "List the complaints: The room was much too cold at night. The breakfast "
         "was served far too late.", words(3), "too long: at most 3 words",
         [".*cold.*", ".*breakfast.*"]),
    Case("files", "List the files: Send My Report.pdf and Tax Form.pdf.", r"\S+",
         "replace spaces with hyphens", [r"my-report\.pdf", r"tax-form\.pdf"]),
    Case("heights", "List the heights: Tom is 180 cm and Ann is 165 cm.", lambda m: m < 3,
         "give the height in metres", [r"1\.8", r"1\.65"], float),
    Case("commands", "List the three commands: She said sit down, be quiet and open your books.",
         r".*!", "end it with an exclamation mark",
         ["sit down!", "be quiet!", "open your books!"]),
    Case("days", "List the days: We are open on Monday and Friday.", "[A-Z][a-z]{2}",
         "must be a 3-letter abbreviation", ["Mon", "Fri"]),
    Case("metals", "List the metals: The alloy contains copper, zinc and nickel.", str.isupper,
         "it must be written in upper case", ["COPPER", "ZINC", "NICKEL"]),
    Case("languages", "List the programming languages: The team uses Python, Rust and Kotlin.",
         str.islower, "must be all lowercase", ["python", "rust", "kotlin"]),
    Case("birds", "List the birds: we saw a barn owl and a golden eagle.", str.istitle,
         "capitalise each word", ["Barn Owl", "Golden Eagle"]),
    Case("deadlines", "List the deadlines: The draft is due 14 February 2025 and the final text "
         "30 April 2025.", r"\d{8}", "use the format YYYYMMDD", ["20250214", "20250430"]),
    Case("birthdays", "List the birthdays: Mia was born on 1994-08-21 and Leo on 2001-12-17.",
         r"\d\d? [A-Z][a-z]+ \d{4}", "write it as day, month name and year, such as 3 May 1980",
         ["21 August 1994", "17 December 2001"]),
    Case("departures", "List the departure times: Trains leave at 14:20 and 18:45.",
         r"\d\d?:\d\d [AP]M", "use 12-hour time with AM or PM", ["0?2:20 PM", "0?6:45 PM"]),
    Case("distances", "List the distances: The two trails are 3 km and 12 km long.", r"\d+ m",
         "the unit must be metres (m)", ["3000 m", "12000 m"]),
    Case("volumes", "List the volumes: We sell bottles of 500 ml and 750 ml.", r"[\d.]+ ?[lL]",
         "convert it to litres (l)", [r"0\.50? ?l", r"0\.75 ?l"]),
    Case("rates", "List the interest rates: Savings earn 4% and loans cost 9%.", lambda r: r < 1,
         "give the rate as a decimal fraction", [r"0\.04", r"0\.09"], float),
    Case("prices", "List the prices: A ticket is $12 and a poster is $5.", r"\d+ USD",
         "write the amount followed by USD, with no symbol", ["12 USD", "5 USD"]),
    Case("states", "List the states: They moved from Texas to Oregon by way of Nevada.", "[A-Z]{2}",
         "use the postal abbreviation", ["TX", "OR", "NV"]),
    Case("columns", "List the columns: The sheet has First Name, Order Date and Unit Price.",
         "[a-z]+(_[a-z]+)*", "column names are snake_case",
         ["first_name", "order_date", "unit_price"]),
    Case("titles", "List the titles: The articles are Getting Started and Release Notes.",
         "[a-z]+(-[a-z]+)*", "it must be a URL slug: lower case, with hyphens",
         ["getting-started", "release-notes"]),
    Case("sites", "List the websites: Visit example.org or python.org for more.",
         lambda url: url.startswith("https://"), "a URL must start with https://",
         [r"https://(www\.)?example\.org/?", r"https://(www\.)?python\.org/?"]),
    Case("users", "List the users: The patch was reviewed by maria and chen.", r"@\w+",
         "a mention starts with @", ["@maria", "@chen"]),
    Case("codes", "List the product codes: We are out of KX-204-B and MT-918-C.", str.isalnum,
         "remove the hyphens", ["KX204B", "MT918C"]),
    Case("tasks", "List the tasks: Renew the insurance for the delivery van before winter. Order "
         "new paper for the upstairs printer.", words(4), "keep it to 4 words or fewer",
         [".*insurance.*", ".*paper.*"]),
    Case("months", "List the months: Sales peak in September and November.",
         lambda month: len(month) == 3, "at most 3 characters", ["Sep", "Nov"]),
    Case("counts", "List the quantities: We need seven chairs and twelve cups.", r"[^a-z]+ [a-z]+",
         "write the number in digits, followed by the thing", ["7 chairs", "12 cups"]),
    Case("authors", "List the authors: The shelf has books by Jane Austen and Mark Twain.",
         r"[A-Z]\. \w+", "use the first initial and the surname, such as C. Dickens",
         [r"J\. Austen", r"M\. Twain"]),
]

TEST = [
    Case("rivers", "List the rivers: Barges use the Rhine, the Danube and the Elbe.", str.isupper,
         "write it in capitals", ["(THE )?RHINE", "(THE )?DANUBE", "(THE )?ELBE"]),
    Case("spices", "List the spices: Add Cumin, Paprika and Black Pepper.", str.islower,
         "use only lowercase letters", ["cumin", "paprika", "black pepper"]),
    Case("jobs", "List the jobs: we are hiring a data engineer and a product manager.", str.istitle,
         "use Title Case", ["Data Engineer", "Product Manager"]),
    Case("dates", "List the dates: The lease runs from May 17, 2023 to August 24, 2026.",
         r"\d{4}-\d\d-\d\d", "the format must be YYYY-MM-DD", ["2023-05-17", "2026-08-24"]),
    Case("dates", "List the dates: The tests are on 2024-09-16 and 2024-10-28.",
         r"\d\d/\d\d/\d{4}", "use MM/DD/YYYY", ["09/16/2024", "10/28/2024"]),
    Case("times", "List the times: The shop opens at 9:15 AM and shuts at 6:30 PM.",
         r"[012]\d:\d\d", "give it on the 24-hour clock", ["09:15", "18:30"]),
    Case("heights", "List the heights: The towers are 4 m and 9 m high.", r"\d+ ?cm",
         "it must be in centimetres (cm)", ["400 ?cm", "900 ?cm"]),
    Case("weights", "List the weights: The parcels weigh 1500 g and 3000 g.", r"[\d.]+ ?kg",
         "convert it to kg", [r"1\.5 ?kg", r"3(\.0)? ?kg"]),
    Case("durations", "List the durations: The trips take 2 days and 3 days.", r"\d+ hours",
         "express it in hours", ["48 hours", "72 hours"]),
    Case("salaries", "List the salaries: The posts pay $52,000 and $68,500.", str.isdigit,
         "write the bare number, with no symbol or comma", ["52000", "68500"]),
    Case("discounts", "List the discounts: Members save 10 percent and students 25 percent.",
         r"\d+%", "use the % sign", ["10%", "25%"]),
    Case("currencies", "List the currencies: We accept euros, yen and Swiss francs.", "[A-Z]{3}",
         "use the three-letter currency code", ["EUR", "JPY", "CHF"]),
    Case("elements", "List the elements: The sample holds iron, oxygen and sodium.", "[A-Z][a-z]?",
         "give the chemical symbol", ["Fe", "O", "Na"]),
    Case("settings", "List the settings: Set max retries and log level.", "[A-Z]+(_[A-Z]+)*",
         "use upper case with underscores", ["MAX_RETRIES", "LOG_LEVEL"]),
    Case("emails", "List the emails: Write to Ann.Lee@Example.com or Sales@Example.org.",
         str.islower, "an address must be lower case",
         [r"ann\.lee@example\.com", r"sales@example\.org"]),
    Case("postcodes", "List the postcodes: We deliver to SW1A 1AA and EH8 9YL.", r"\S+",
         "take out the space", ["SW1A1AA", "EH89YL"]),
    Case("versions", "List the versions: We support 2.4.1 and 3.0.7.", r"v[\d.]+",
         "a version starts with the letter v", [r"v2\.4\.1", r"v3\.0\.7"]),
    Case("faults", "List the two faults: The battery runs out after only a few minutes. The screen "
         "flickers whenever the lid is moved.", words(4), "too long: use at most 4 words",
         [".*battery.*", ".*screen.*"]),
    Case("organisations", "List the organisations: She worked for the World Health Organization "
         "and the European Space Agency.", lambda name: len(name) <= 5,
         "at most 5 characters, so use the acronym", ["WHO", "ESA"]),
    Case("people", "List the people: Marie Curie wrote to Albert Einstein.", r"\w+",
         "give the surname only", ["Curie", "Einstein"]),
]
# fmt: on


def solve(case: Case, llm: Any) -> tuple[str, Any, Any]:
    """Return the outcome, the model's first items, and the result."""
    fields: Any = {case.field: (list[case.kind], ...)}
    schema = create_model("Answer", **fields)
    settings: Any = {"include_raw": True, "budget": Budget(seconds=300)}
    parser = AoTOutputParser(strict=False)
    first = parser.invoke(with_checked_output(llm, schema, **settings).invoke(case.request)["raw"])
    chain = with_checked_output(llm, schema, checks={f"{case.field}[*]": case.check}, **settings)
    result = parser.invoke(chain.invoke(case.request)["raw"])
    before, after = ((r.answer or {}).get(case.field, []) for r in (first, result))
    if len(after) < len(before):
        outcome = "lost an item"
    elif len(before) < len(case.wanted):
        outcome = "the first reply lacked an item"
    elif result.failure:
        outcome = "Unsolved"
    elif not all(any(re.fullmatch(w, str(i), re.IGNORECASE) for i in after) for w in case.wanted):
        outcome = "changed a meaning" if result.repairs else "the first reply was wrong"
    else:
        outcome = "repaired" if result.repairs else "needed no repair"
    return outcome, before, result


class Forms(Benchmark):
    sets = ("requests",)
    methods = ("aot",)

    def items(self, name: str, split: str) -> list[Case]:
        return TEST if split == "test" else TRAIN

    def measure(self, run: Run) -> Row:
        # The model must be greedy, because `solve` asks twice for the same first reply.
        outcome, first_items, result = solve(run.item, run.options.chat_model(temperature=0))
        return {"outcome": outcome, "first": first_items, "answer": result.answer}

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        models = list(grouped(rows, "model"))
        lines = []
        for outcome, runs in grouped(rows, "outcome").items():
            counts = Counter(row["model"] for row in runs)
            lines.append([outcome, *(str(counts[model]) for model in models)])
        yield Table("Checks on form", ["Outcome", *models], lines)


BENCHMARK = Forms()
