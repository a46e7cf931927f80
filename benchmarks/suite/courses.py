"""A task: take courses in an order that respects their prerequisites.

Each step ends in a free field, which the check ignores. Most of a step's tokens are in that field,
so most of its forks cannot fix a refusal.
"""

from random import Random

from pydantic import BaseModel

from aot_chain import Task

INSTRUCTION = (
    "Put all the courses in an order in which a student can take them. Each course lists those "
    "that must come before it. Give a short reason for each choice."
)
COURSES = "algebra biology chemistry design economics French history law music physics".split()


class Syllabus(BaseModel):
    prerequisites: dict[str, list[str]]


class Term(BaseModel):
    course: str
    reason: str


def check(steps: list[Term], syllabus: Syllabus) -> str | None:
    *taken, course = [term.course for term in steps]
    if course not in syllabus.prerequisites:
        return f"{course} is not one of the courses"
    if course in taken:
        return f"{course} has been taken already"
    missing = [earlier for earlier in syllabus.prerequisites[course] if earlier not in taken]
    return f"{missing[0]} must come first" if missing else None


def done(steps: list[Term], syllabus: Syllabus) -> bool:
    return len(steps) == len(syllabus.prerequisites)


def draw(rng: Random) -> Syllabus:
    """Return six random courses in alphabetical order, with prerequisites that have no cycle."""
    order = rng.sample(COURSES, 6)
    prerequisites = {}
    for position, course in enumerate(order):
        prerequisites[course] = rng.sample(order[:position], min(position, rng.randint(1, 2)))
    return Syllabus(prerequisites=dict(sorted(prerequisites.items())))


task = Task(INSTRUCTION, input=Syllabus, step=Term, check=check, done=done, name="courses")
