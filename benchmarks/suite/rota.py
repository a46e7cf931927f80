"""A task: fill an on-call rota. The request lists every option, so guessing can solve it too."""

from random import Random

from pydantic import BaseModel

from aot_chain import Task

INSTRUCTION = (
    "Fill the on-call rota: one person a day, from day 1 to the last. Nobody works on a day off, "
    "two days in a row, or more than max_shifts days in all."
)
NAMES = "Ada Ben Cara Dan Eva Finn Gus Hana Ian Jo Kim Leo Mia Ned Omar Pia".split()


class Team(BaseModel):
    days: int
    max_shifts: int
    days_off: dict[str, list[int]]


class Shift(BaseModel):
    day: int
    person: str


def check(steps: list[Shift], team: Team) -> str | None:
    *earlier, shift = steps
    day, person = len(steps), shift.person
    if day > team.days:
        return f"the rota has only {team.days} days"
    if shift.day != day:
        return f"the next day to fill is day {day}"
    if person not in team.days_off:
        return f"{person} is not one of {', '.join(team.days_off)}"
    if day in team.days_off[person]:
        return f"{person} is off on day {day}"
    if earlier and earlier[-1].person == person:
        return f"{person} worked the day before"
    if sum(other.person == person for other in earlier) >= team.max_shifts:
        return f"{person} already has {team.max_shifts} shifts"
    return None


def done(steps: list[Shift], team: Team) -> bool:
    return len(steps) == team.days


def draw(rng: Random) -> Team:
    """Return a random team. It has a solution, because its days off are drawn around one."""
    people = rng.sample(NAMES, 4)
    days = rng.randint(8, 10)
    max_shifts = 3
    rota: list[str] = []
    while len(rota) < days:
        free = [p for p in people if p not in rota[-1:] and rota.count(p) < max_shifts]
        if free:
            rota.append(rng.choice(free))
        else:  # Nobody can take the next day, so start again.
            rota = []
    days_off = {}
    for person in people:
        idle = [day for day, on_call in enumerate(rota, 1) if on_call != person]
        days_off[person] = sorted(rng.sample(idle, rng.randint(2, 3)))
    return Team(days=days, max_shifts=max_shifts, days_off=days_off)


task = Task(INSTRUCTION, input=Team, step=Shift, check=check, done=done, name="rota")
