"""Reading plans, a choice and passages, and asking for the repair of a paragraph."""

import re
from dataclasses import replace
from functools import partial

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.paper.writing import small_models
from aot_chain.paper.writing.paragraphs import faults_in
from aot_chain.paper.writing.sentences import comparable, ends_in
from aot_chain.result import Failure, Repair
from aot_chain.search.call import Checkpoint
from aot_chain.search.checker import NO_ANSWER, RESTART, Checker, Verdict
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.search.thoughts import choice_in
from aot_chain.text import clip
from aot_chain.tree import ROOT

_HEADING = re.compile(
    r"[#*_ ]{0,12}(?:\d\. )?(?P<name>plan(?: \d{1,2})?|choice|analysis|passage|draft(?: passage)?"
    r"|(?:final|refined|revised) (?:passage|version|draft)|revised paragraph \d{1,4})"
    r"(?: \([^()]{1,40}\))?[*_ ]{0,6}(?::[*_ ]{0,6}|$|(?<=[\d*] )[-–—] )",
    re.IGNORECASE,
)
_PARAGRAPH_LABEL = re.compile(r"^[#*_ ]*paragraph \d{1,4}[*_ ]*:[*_ ]*", re.IGNORECASE)
_CHOICE_LINE = re.compile(r"(?im)^.*\bbest (?:choice|plan)\b")
_PASSAGES = ("passage", "draft", "version")
_REMARK_WORDS, _PARAGRAPH_WORDS = 60, 400
_PROSE_END = re.compile(r"""[.!?…。！？]["'”’]?$""")


def _blocks(text: str) -> list[str]:
    return [b.strip() for b in re.split(r"\n[ \t]*\n", text) if b.strip(" \n-*_=`")]


def _joined(blocks: list[str], sentences: list[str]) -> list[str]:
    """With each given sentence that stands alone put after the prose that leads up to it."""
    joined: list[str] = []
    earlier = dict(zip(map(comparable, sentences), ["", *sentences], strict=False))
    for block in blocks:
        ending = earlier.get(comparable(block))
        before = joined[-1] if joined and ending is not None else ""
        if _PROSE_END.search(before) and not any(s and ends_in(before, s) for s in (ending, block)):
            block = f"{joined.pop()} {block}"
        joined.append(block)
    return joined


def paragraphs_of(text: str, sentences: list[str]) -> list[str]:
    """Split at blank lines or, failing that, line ends; without a title or closing remarks."""
    blocks, count = _blocks(text), len(sentences)
    if len(blocks) > count:
        blocks = _joined(blocks, sentences)
    if len(blocks) < count:
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        return lines if len(lines) == count else blocks
    for start in reversed(range(min(len(blocks) - count, 2) + 1)):
        passage, others = blocks[start : start + count], blocks[:start] + blocks[start + count :]
        if all(map(ends_in, passage, sentences)) and len(" ".join(others).split()) < _REMARK_WORDS:
            return passage
    return blocks


def _placed(blocks: list[str], sentences: list[str]) -> list[str]:
    """Of a passage with too many or too few paragraphs: for each sentence, the one that ends in it,
    or else an empty text."""
    placed, rest = [], blocks
    for sentence in sentences:
        at = next((at for at, block in enumerate(rest) if ends_in(block, sentence)), -1)
        placed.append(rest[at] if at >= 0 else "")
        rest = rest[at + 1 :]
    return placed


class WritingChecker(Checker):
    def __init__(self, sentences: list[str], strict: bool) -> None:
        super().__init__(f"{len(sentences)} paragraphs", strict)
        self.sentences = sentences
        self._lines_read = 0
        self._has_asked_for_passage = False
        """A whole passage is asked for again only once. After that, single paragraphs are."""
        self.restart()

    def restart(self) -> None:
        self._sections: list[tuple[str, list[str]]] = [("", [])]
        self._plan_nodes: dict[int, int] = {}
        self._node = ROOT
        self._choice: int | None = None
        self._asked: str | None = None
        """The heading under which the repair that we asked for will be kept."""
        self._wanted: str | None = None
        """The sentence that it must end in, if it is of one paragraph."""
        self._before: list[str] = []
        """The good paragraphs that precede it."""
        self._repair: list[str] = []
        self._repair_words = 0

    @property
    def progress(self) -> int:
        return self._lines_read

    @property
    def leaf(self) -> int:
        return self._node

    def read(self, line: str) -> Ruling:
        heading = _HEADING.match(line)
        if self._asked:
            text = line[heading.end() :] if heading else line
            text = text.removeprefix(small_models.label(len(self._before) + 1))
            self._repair.append(_PARAGRAPH_LABEL.sub("", text))
            return self._rule() if self._is_repair_over(line) else keep()
        self._lines_read += bool(line.strip())
        if line == RESTART:
            self.restart()
        elif heading:
            self._open(heading["name"].lower(), line[heading.end() :])
        else:
            self._sections[-1][1].append(line)
        if self._node == ROOT and (choice := choice_in(line[:2000])):
            self._choice = choice
        return keep(line)

    def _is_repair_over(self, line: str) -> bool:
        """A small model goes on after its paragraph, or never gets to the sentence."""
        if self.reads_on or not (sentence := self._wanted):
            return False
        self._repair_words += len(line.split())
        return ends_in(line, sentence) or self._repair_words > _PARAGRAPH_WORDS

    def _open(self, name: str, rest: str) -> None:
        if name.startswith("plan"):
            number = int(name[5:] or 1)
            if number in self._plan_nodes:  # The plans are being weighed.
                name = "choice"
            else:
                self._plan_nodes[number] = self.tree.add(
                    ROOT, clip(f"Plan {number} {rest}".strip(), 90)
                )
        elif name not in ("choice", "analysis"):
            parent = self._node or self._plan_nodes.get(self._choice or 1, ROOT)
            self._node = self.tree.add(parent, name)
        self._sections.append((name, [rest]))

    def end(self) -> Program[Ruling]:
        return at_once(self._rule())

    def _rule(self) -> Ruling:
        lines = self._take_repair()
        paragraphs = self._paragraphs()
        if not paragraphs and not self._has_asked_for_passage:
            self._has_asked_for_passage = True
            return Ruling("refuse", reason=templates.text("writing_no_passage"))
        if not (fault := self._fault(paragraphs)):
            return finish(*lines)

        count = len(self.sentences)
        placed = paragraphs if len(paragraphs) == count else _placed(paragraphs, self.sentences)
        faults = faults_in(placed, self.sentences)
        if faults or self._has_asked_for_passage:
            number = min(faults, default=count)
            faulty = placed[number - 1]
            self._asked = f"Revised paragraph {number}:"
            self._wanted = self.sentences[number - 1]
            self._before = placed[: number - 1]
            request = templates.fill(
                "writing_repair", number=number, sentence=self._wanted, reason=fault
            )
        else:  # Every sentence has a good paragraph, but there are others between them.
            faulty = paragraphs[0]
            self._asked = "Revised passage:"
            self._has_asked_for_passage = True
            request = templates.fill("writing_rewrite", count=count)
        self.repairs.append(Repair(clip(faulty, 2000), fault))
        self.tree.refuse(self._node, "…" + faulty[-80:], fault)
        return Ruling("ask", lines, request)

    def for_small_model(self, usual: Checkpoint, prefills: bool) -> Checkpoint:
        """Ask for a paragraph with a prompt of its own, and break off any reply that runs away."""
        prompt = usual.prompt
        length = small_models.expected_characters(self.sentences, with_plans=True)
        if self._wanted:
            length = small_models.expected_characters([self._wanted], with_plans=False)
            prompt = small_models.next_paragraph(
                self._chosen_plan(), self.sentences, self._before, bool(prompt.examples)
            )
            if prefills:
                prompt = prompt.begun(small_models.label(len(self._before) + 1))
        return replace(usual, prompt=prompt, is_whole=partial(small_models.has_run_away, length))

    def interrupted(self) -> None:
        self._repair, self._repair_words = [], 0

    def _take_repair(self) -> list[str]:
        """Keep the repair that we asked for, if it is one."""
        heading, sentence, text = self._asked, self._wanted, "\n".join(self._repair).strip()
        self._asked = self._wanted = None
        self.interrupted()
        if not heading:
            return []
        if sentence:
            blocks = _joined(_blocks(text), self.sentences)
            text = next((block for block in blocks if ends_in(block, sentence)), "")
            if faults_in([*self._before, text], self.sentences):
                text = ""
        elif len(paragraphs_of(text, self.sentences)) != len(self.sentences):
            text = ""
        lines = ["", heading, *text.split("\n")] if text else []
        for line in lines:
            self.read(line)
        return lines

    def _texts(self, prefix: str) -> list[str]:
        return [
            "\n".join(lines).strip() for name, lines in self._sections if name.startswith(prefix)
        ]

    def _paragraphs(self) -> list[str]:
        """The latest passage, with the revisions that follow it."""
        paragraphs: list[str] = []
        headed = any(name.endswith(_PASSAGES) for name, _ in self._sections)
        for name, lines in self._sections:
            text = "\n".join(lines).strip()
            if name.startswith("revised paragraph"):
                if len(paragraphs) != len(self.sentences):
                    paragraphs = _placed(paragraphs, self.sentences)
                if 0 < (number := int(name.split()[-1])) <= len(paragraphs):
                    paragraphs[number - 1] = text
            elif name.endswith(_PASSAGES) or not (name or headed or self._plan_nodes):
                paragraphs = paragraphs_of(text, self.sentences) or paragraphs
        return paragraphs

    def _fault(self, paragraphs: list[str]) -> str | None:
        if len(paragraphs) != len(self.sentences):
            return templates.fill(
                "writing_wrong_count", written=len(paragraphs), count=len(self.sentences)
            )
        return next(iter(faults_in(paragraphs, self.sentences).values()), None)

    def _plans(self) -> list[str]:
        return [_CHOICE_LINE.split(plan)[0].strip() for plan in self._texts("plan")]

    def _chosen_plan(self) -> str:
        """Return the plan that the model chose, or else its first, or else an empty text."""
        plans = dict(zip(self._plan_nodes, self._plans(), strict=True))
        return plans.get(self._choice or 0) or next(iter(plans.values()), "")

    def verdict(self) -> Verdict:
        drafts = self._texts("passage") + self._texts("draft")
        plans = self._plans()
        parts = {"plans": plans, "choice": self._choice, "draft": drafts[0] if drafts else None}
        if not (paragraphs := self._paragraphs()):
            return Verdict("failed", None, NO_ANSWER, parts)
        passage = "\n\n".join(paragraphs)
        if fault := self._fault(paragraphs):
            return Verdict("failed", passage, Failure("wrong_answer", fault), parts)
        return Verdict("unverified", passage, None, parts)
