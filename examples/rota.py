"""Planning a work rota, with rules for each shift, a rule for the whole week, and a cost to lower.

To run this example, set AOT_MODEL or OPENAI_API_KEY.
"""

from collections import Counter
from dataclasses import dataclass

from pydantic import BaseModel, Field

from aot_chain import Accept, AoTOutputParser, AoTRunnable, Refuse, Task


class Week(BaseModel):
    days: list[str] = Field(description="each needs one person, in this order")
    days_off: dict[str, list[str]] = Field(description="each person, with the days they are away")


class Shift(BaseModel):
    day: str
    person: str


@dataclass(frozen=True)
class Filled:
    """The state of a rota: the request, and the person chosen for each day so far."""

    week: Week
    people: tuple[str, ...] = ()


class Rota:
    """Rules that fill the days in order. The rota is done when everybody also has a shift."""

    def start(self, week: Week) -> Filled:
        return Filled(week)

    def apply(self, state: Filled, shift: Shift) -> Accept[Filled] | Refuse:
        week = state.week
        people = state.people
        if len(people) == len(week.days):
            return Refuse("every day has someone already")
        day = week.days[len(people)]
        if shift.day != day:
            return Refuse(f"this step is for {day}")
        if shift.person not in week.days_off:
            return Refuse(f"{shift.person} is not on the team")
        if day in week.days_off[shift.person]:
            return Refuse(f"{shift.person} is off on {day}")
        if people and people[-1] == shift.person:
            return Refuse(f"{shift.person} worked the day before")
        return Accept(Filled(week, (*people, shift.person)))

    def done(self, state: Filled) -> bool | str:
        if open_days := state.week.days[len(state.people) :]:
            return f"{open_days[0]} has nobody"
        idle = [person for person in state.week.days_off if person not in state.people]
        return f"{idle[0]} has no shift" if idle else True


def busiest(shifts: list[Shift], week: Week) -> int:
    """Return the cost of a rota: the number of shifts that its busiest person has."""
    return max(Counter(shift.person for shift in shifts).values(), default=0)


task = Task(
    "Put one person on each day. Nobody works two days running, and everybody works at least once. "
    "A rota costs as many shifts as its busiest person has.",
    name="rota",
    input=Week,
    step=Shift,
    rules=Rota(),
    objective=busiest,
)

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri"]
WEEK = Week(days=DAYS, days_off={"Ana": ["Tue"], "Bo": ["Mon", "Fri"], "Cy": ["Wed"]})
IMPOSSIBLE = Week(days=DAYS, days_off={"Ana": ["Wed"], "Bo": ["Wed"]})

if __name__ == "__main__":
    chain = AoTRunnable(task) | AoTOutputParser(task, strict=False)
    for result in map(chain.invoke, (WEEK, IMPOSSIBLE)):
        if result.failure:
            print(f"{result.failure.code}: {result.failure.message}")
        else:
            print(*(shift.person for shift in result.answer or ()), f"(cost {result.objective:g})")
