"""Tree of Thoughts for tasks with no steps to check: plan, vote, answer, vote."""

from dataclasses import dataclass, replace

from aot_chain import templates
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import VoteThoughts


@dataclass
class PlanAndVote(VoteThoughts):
    planning: str
    """The name of the template that asks for a plan."""
    answering: Prompt
    layout: str = "{plan}\n\n{answer}"

    def sample(self, plan: str | None) -> Prompt:
        request = self.answering.request
        if plan is None:
            return Prompt(templates.text(self.planning), request)
        planned = templates.fill("vote_follow_plan", request=request, plan=plan)
        return replace(self.answering, request=planned)

    def vote(self, choices: str) -> Prompt:
        return Prompt(templates.text("vote"), f"{self.answering.request}\n\n{choices}")

    def write(self, plan: str, answer: str) -> str:
        return self.layout.format(plan=plan.strip(), answer=answer.strip())
