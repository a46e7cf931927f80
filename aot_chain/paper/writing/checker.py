"""Checking a creative writing reply, and asking the model to repair its faulty paragraphs.

A reply has plans, a choice of plan, and one or more passages, each under a heading. A passage can
be judged only when it is complete, so the checker first collects the lines into sections. When the
reply ends, it checks that the latest passage has one valid paragraph for each given sentence.

Rewriting a whole passage may break the paragraphs that were right, so the checker normally asks for
one paragraph at a time. Suppose that paragraph 2 does not end in its sentence. The checker asks for
that paragraph alone and, if the new text is valid, keeps it under the heading "Revised paragraph
2:". It then checks the passage again with that revision applied. Because a revision is an ordinary
section, parsing the result's text later gives the same passage.
"""

import re
from dataclasses import replace
from functools import partial

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.paper.writing import small_models
from aot_chain.paper.writing.paragraphs import faults_in
from aot_chain.paper.writing.sentences import comparable, ends_in
from aot_chain.result import Failure, Repair
from aot_chain.search.call import CallSpec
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
_PASSAGE_HEADINGS = ("passage", "draft", "version")
"""A section holds a passage if its heading ends in one of these words."""
_MAX_REMARK_WORDS = 60
"""Text around a passage is ignored as a title or a remark if it has fewer words than this."""
_MAX_REPAIR_WORDS = 400
"""The repair of one paragraph is cut off once it has more words than this."""
_PROSE_END = re.compile(r"""[.!?…。！？]["'”’]?$""")


def _blocks(text: str) -> list[str]:
    """Split text at blank lines, leaving out blocks that are only rules or code fences."""
    return [b.strip() for b in re.split(r"\n[ \t]*\n", text) if b.strip(" \n-*_=`")]


def _attach_lone_endings(blocks: list[str], sentences: list[str]) -> list[str]:
    """Join each block that is only a required sentence to the block of prose before it.

    A block is the text between blank lines. Models sometimes put a paragraph's last sentence in a
    block of its own. The blocks stay separate if the earlier block already ends in that sentence,
    or in the previous required sentence.
    """
    joined: list[str] = []
    previous_of = dict(zip(map(comparable, sentences), ["", *sentences], strict=False))
    for block in blocks:
        previous_ending = previous_of.get(comparable(block))
        is_lone_ending = previous_ending is not None
        if is_lone_ending and joined and _PROSE_END.search(joined[-1]):
            endings = [ending for ending in (previous_ending, block) if ending]
            if not any(ends_in(joined[-1], ending) for ending in endings):
                block = f"{joined.pop()} {block}"
        joined.append(block)
    return joined


def paragraphs_of(text: str, sentences: list[str]) -> list[str]:
    """Split a passage into paragraphs, aiming for one paragraph for each required sentence.

    The text is split at blank lines. If that gives too few paragraphs, it is split at line ends,
    provided that this gives the right number. A title or short remarks around a valid passage are
    removed.
    """
    blocks = _blocks(text)
    count = len(sentences)
    if len(blocks) > count:
        blocks = _attach_lone_endings(blocks, sentences)
    if len(blocks) < count:
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        return lines if len(lines) == count else blocks
    for start in reversed(range(min(len(blocks) - count, 2) + 1)):
        passage = blocks[start : start + count]
        remarks = " ".join(blocks[:start] + blocks[start + count :])
        if all(map(ends_in, passage, sentences)) and len(remarks.split()) < _MAX_REMARK_WORDS:
            return passage
    return blocks


def _paragraph_for_each_sentence(blocks: list[str], sentences: list[str]) -> list[str]:
    """Return, for each sentence in order, the next block that ends in it, or "" if none does.

    `blocks` are the paragraphs as the model wrote them. This aligns a passage that has too many or
    too few of them with its required last sentences.
    """
    paragraphs = []
    remaining = blocks
    for sentence in sentences:
        index = next((i for i, block in enumerate(remaining) if ends_in(block, sentence)), None)
        if index is None:
            paragraphs.append("")
        else:
            paragraphs.append(remaining[index])
            remaining = remaining[index + 1 :]
    return paragraphs


class WritingChecker(Checker):
    """Checks that a passage has one valid paragraph for each required last sentence."""

    def __init__(self, sentences: list[str], strict: bool) -> None:
        super().__init__(f"{len(sentences)} paragraphs", strict)
        self.sentences = sentences
        self._lines_read = 0
        self._has_asked_for_passage = False
        """Whether the whole passage was asked for again. Later repairs ask for one paragraph."""
        self.restart()

    def restart(self) -> None:
        self._sections: list[tuple[str, list[str]]] = [("", [])]
        """Each section's heading, in lower case, and its lines. The first has no heading."""
        self._plan_nodes: dict[int, int] = {}
        self._node = ROOT
        self._choice: int | None = None
        self._repair_heading: str | None = None
        """The heading under which to keep the requested repair. None if no repair is pending."""
        self._repair_ending: str | None = None
        """The sentence that the requested repair must end in, if it is a single paragraph."""
        self._paragraphs_before: list[str] = []
        """The valid paragraphs that come before the paragraph that is being repaired."""
        self._repair_lines: list[str] = []
        self._repair_words = 0

    @property
    def progress(self) -> int:
        return self._lines_read

    @property
    def leaf(self) -> int:
        return self._node

    def read(self, line: str) -> Ruling:
        heading = _HEADING.match(line)
        if self._repair_heading:
            text = line[heading.end() :] if heading else line
            text = text.removeprefix(small_models.label(len(self._paragraphs_before) + 1))
            self._repair_lines.append(_PARAGRAPH_LABEL.sub("", text))
            return self._check_passage() if self._is_repair_over(line) else keep()
        if line.strip():
            self._lines_read += 1
        if line == RESTART:
            self.restart()
        elif heading:
            self._open_section(heading["name"].lower(), line[heading.end() :])
        else:
            self._sections[-1][1].append(line)
        if self._node == ROOT:  # A plan can be chosen only before the first passage.
            choice = choice_in(line[:2000])
            if choice:
                self._choice = choice
        return keep(line)

    def _is_repair_over(self, line: str) -> bool:
        """Count the words in a line of a rewritten paragraph, and return whether to stop reading.

        Reading stops at the required last sentence, or after too many words, because a small model
        may keep writing after its paragraph or never reach that sentence. It never stops early if
        the whole passage is being rewritten, or if `reads_on` is set.
        """
        if self.reads_on or not self._repair_ending:
            return False
        self._repair_words += len(line.split())
        return ends_in(line, self._repair_ending) or self._repair_words > _MAX_REPAIR_WORDS

    def _open_section(self, name: str, rest: str) -> None:
        """Start a section with the heading `name`. `rest` is the text after it on the same line."""
        if name.startswith("plan"):
            number = int(name[5:] or 1)
            if (
                number in self._plan_nodes
            ):  # A repeated heading means that plans are being compared.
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
        return at_once(self._check_passage())

    def _check_passage(self) -> Ruling:
        """Finish if the passage is valid. Otherwise ask for one paragraph, or a new passage."""
        lines = self._take_repair()
        paragraphs = self._paragraphs()
        if not paragraphs and not self._has_asked_for_passage:
            self._has_asked_for_passage = True
            return Ruling("refuse", reason=templates.text("writing_no_passage"))
        fault = self._fault(paragraphs)
        if not fault:
            return finish(*lines)

        count = len(self.sentences)
        placed = paragraphs
        if len(paragraphs) != count:
            placed = _paragraph_for_each_sentence(paragraphs, self.sentences)
        faults = faults_in(placed, self.sentences)
        if faults or self._has_asked_for_passage:
            number = min(faults, default=count)
            faulty = placed[number - 1]
            self._repair_heading = f"Revised paragraph {number}:"
            self._repair_ending = self.sentences[number - 1]
            self._paragraphs_before = placed[: number - 1]
            request = templates.fill(
                "writing_repair", number=number, sentence=self._repair_ending, reason=fault
            )
        else:  # Every sentence has a good paragraph, but there are others between them.
            faulty = paragraphs[0]
            self._repair_heading = "Revised passage:"
            self._has_asked_for_passage = True
            request = templates.fill("writing_rewrite", count=count)
        self.repairs.append(Repair(clip(faulty, 2000), fault))
        self.tree.refuse(self._node, "…" + faulty[-80:], fault)
        return Ruling("ask", lines, request)

    def for_small_model(self, usual: CallSpec, prefills: bool) -> CallSpec:
        """Return the call to make to a small local model, in place of the `usual` call.

        A request to rewrite one paragraph gets a prompt of its own, and any reply that runs far too
        long is cut off. `prefills` says whether the model can continue a reply that we have begun.
        """
        prompt = usual.prompt
        length = small_models.expected_characters(self.sentences, with_plans=True)
        if self._repair_ending:
            length = small_models.expected_characters([self._repair_ending], with_plans=False)
            prompt = small_models.next_paragraph(
                self._chosen_plan(), self.sentences, self._paragraphs_before, bool(prompt.examples)
            )
            if prefills:
                prompt = prompt.with_prefill(small_models.label(len(self._paragraphs_before) + 1))
        return replace(usual, prompt=prompt, is_whole=partial(small_models.has_run_away, length))

    def interrupted(self) -> None:
        self._repair_lines = []
        self._repair_words = 0

    def _take_repair(self) -> list[str]:
        """Accept the paragraph or passage that the model was asked to rewrite, if it is valid.

        It is added as a "Revised ..." section, whose lines are returned. Returns an empty list if
        no rewrite was requested, or if the text is not valid. Either way, the request is cleared.
        """
        heading = self._repair_heading
        sentence = self._repair_ending
        text = "\n".join(self._repair_lines).strip()
        self._repair_heading = None
        self._repair_ending = None
        self.interrupted()
        if not heading:
            return []
        if sentence:
            blocks = _attach_lone_endings(_blocks(text), self.sentences)
            text = next((block for block in blocks if ends_in(block, sentence)), "")
            if faults_in([*self._paragraphs_before, text], self.sentences):
                text = ""
        elif len(paragraphs_of(text, self.sentences)) != len(self.sentences):
            text = ""
        lines = ["", heading, *text.split("\n")] if text else []
        for line in lines:
            self.read(line)
        return lines

    def _section_texts(self, prefix: str) -> list[str]:
        """Return the text of each section whose heading starts with `prefix`."""
        return [
            "\n".join(lines).strip() for name, lines in self._sections if name.startswith(prefix)
        ]

    def _paragraphs(self) -> list[str]:
        """Return the paragraphs of the latest passage, with any later revisions applied."""
        paragraphs: list[str] = []
        has_passage_heading = any(name.endswith(_PASSAGE_HEADINGS) for name, _ in self._sections)
        # In a reply without plans or a passage heading, the text at the top is the passage.
        is_bare_passage = not has_passage_heading and not self._plan_nodes
        for name, lines in self._sections:
            text = "\n".join(lines).strip()
            if name.startswith("revised paragraph"):
                if len(paragraphs) != len(self.sentences):
                    paragraphs = _paragraph_for_each_sentence(paragraphs, self.sentences)
                number = int(name.split()[-1])
                if 0 < number <= len(paragraphs):
                    paragraphs[number - 1] = text
            elif name.endswith(_PASSAGE_HEADINGS) or (is_bare_passage and not name):
                paragraphs = paragraphs_of(text, self.sentences) or paragraphs
        return paragraphs

    def _fault(self, paragraphs: list[str]) -> str | None:
        """Return the first thing that is wrong with a passage, or None if the passage is valid."""
        if len(paragraphs) != len(self.sentences):
            return templates.fill(
                "writing_wrong_count", written=len(paragraphs), count=len(self.sentences)
            )
        return next(iter(faults_in(paragraphs, self.sentences).values()), None)

    def _plans(self) -> list[str]:
        """Return the text of each plan, without any closing statement of which plan is best."""
        return [_CHOICE_LINE.split(plan)[0].strip() for plan in self._section_texts("plan")]

    def _chosen_plan(self) -> str:
        """Return the plan that the model chose, or else its first, or else an empty text."""
        plans = dict(zip(self._plan_nodes, self._plans(), strict=True))
        return plans.get(self._choice or 0) or next(iter(plans.values()), "")

    def verdict(self) -> Verdict:
        drafts = self._section_texts("passage") + self._section_texts("draft")
        plans = self._plans()
        parts = {"plans": plans, "choice": self._choice, "draft": drafts[0] if drafts else None}
        paragraphs = self._paragraphs()
        if not paragraphs:
            return Verdict("failed", None, NO_ANSWER, parts)
        passage = "\n\n".join(paragraphs)
        if fault := self._fault(paragraphs):
            return Verdict("failed", passage, Failure("wrong_answer", fault), parts)
        return Verdict("unverified", passage, None, parts)
