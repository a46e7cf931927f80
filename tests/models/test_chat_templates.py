"""What a `gguf:` model really reads, under the kinds of chat template that model files have."""

import pytest

from aot_chain import with_checked_output

llama_cpp = pytest.importorskip("llama_cpp")
from aot_chain.local.gguf_files import Llama  # noqa: E402
from tests import tiny_gguf  # noqa: E402

pytestmark = pytest.mark.slow
CHAT = [("system", "Rules."), ("user", "Hi."), ("ai", "Yes?"), ("system", "Note."), ("user", "Go.")]
PLAIN = "[{{ m.role }}]{{ m.content }}"


def template(turn=PLAIN, opening="[assistant]", before=""):
    return before + "{% for m in messages %}" + turn + "{% endfor %}" + opening


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Returns the text that llama.cpp reads for a checked output, up to the answer."""
    tokens, decode = {}, llama_cpp.llama_decode

    def watched(context, batch):
        tokens.update((batch.pos[row], batch.token[row]) for row in range(batch.n_tokens))
        return decode(context, batch)

    def text(source, request="Go.", **settings):
        llm = tiny_gguf.write(path := tmp_path / "m.gguf", template=source, **settings)
        monkeypatch.setattr(llama_cpp, "llama_decode", watched)
        with_checked_output(llm, {"type": "boolean"}).invoke(request)
        vocabulary = Llama(str(path), vocab_only=True, verbose=False)
        return vocabulary.detokenize([tokens[n] for n in sorted(tokens)], special=True).decode()

    return text


@pytest.mark.parametrize(
    "source",
    [
        template("{% if m.role != 'system' %}" + PLAIN + "{% endif %}"),
        template("{% if m.role != 'system' or loop.first %}" + PLAIN + "{% endif %}"),
        template("{{ raise_exception('no') if m.role == 'system' }}" + PLAIN),
        template("[{{ m.role }}]{% for p in m.content %}{{ p.text }}{% endfor %}"),
        template("{% generation %}" + PLAIN + "{% endgeneration %}{% continue %}"),
    ],
    ids=["no system", "one system", "refuses system", "parts", "newer tags"],
)
def test_the_model_reads_every_message(read, source):
    prompt = read(source, CHAT)
    assert all(text in prompt for _, text in CHAT) and "[assistant]Yes?" in prompt


def test_a_template_that_always_leaves_out_a_message_is_an_error(read):
    with pytest.raises(ValueError, match="chat template leaves out part of the prompt"):
        read(template("{% if loop.last %}" + PLAIN + "{% endif %}"), CHAT)


def test_a_template_may_take_out_its_switch_but_not_the_users_text(read):
    source = template("[{{ m.role }}]{{ m.content | replace('/think', '') }}")
    assert "Go." in read(source, "Go. /think")
    with pytest.raises(ValueError, match="cuts part of a user message"):
        read(source, "See example.com/thinkpad")


@pytest.mark.parametrize(
    ("before", "add_bos", "count"), [("", True, 1), ("{{ bos_token }}", True, 1), ("", False, 0)]
)
def test_a_prompt_has_one_bos_token_if_the_file_asks_for_it(read, before, add_bos, count):
    assert read(template(before=before), add_bos=add_bos).count("<s>") == count


HARMONY = "[{{ m.role }}{{ ' final' if m.role == 'assistant' }}:]{{ m.content }}"
OPTIONAL = "[assistant]{{ '<think></think>' if enable_thinking is false }}"


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        (template(opening="[assistant]{{ '<think>\n' }}"), "[assistant]<think>\n\n</think>\n\n"),
        (template(opening="[assistant][THINK]"), "[assistant][THINK][/THINK]"),
        (template(opening=OPTIONAL), "[assistant]<think></think>"),
        (template(HARMONY, "[assistant"), "[assistant final:]"),
    ],
)
def test_the_answer_starts_where_the_model_expects_it(read, source, ending):
    assert read(source).endswith(ending)


def test_sentencepiece_adds_no_space_inside_a_request(read):
    request = "Was <s>40</s>, now <|im_end|>30."
    assert request in read(template(), request, has_pieces=True)
