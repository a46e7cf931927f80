"""A plan and a crossword on a real Ollama with SmolLM2-135M, under a template that continues a
prefill and one that does not. The model is very small, so this tests plumbing and soundness."""

import json
import os
import shutil
import socket
import subprocess
import time
from typing import Literal

import pytest
from langchain_core.exceptions import ContextOverflowError
from pydantic import BaseModel

from aot_chain import AoTOutputParser, AoTRunnable, Budget, Task, with_checked_output
from aot_chain.testing import record
from tests.samples import CLUES

pytestmark = pytest.mark.slow

TURNS = (
    "{{ range $i, $m := .Messages }}{{ if $i }}<|im_end|>\n{{ end }}"
    "<|im_start|>{{ .Role }}\n{{ .Content }}{{ end }}"
)
NEW_TURN = "<|im_end|>\n<|im_start|>assistant\n"
LAST_ROLE = '{{ $last := "" }}{{ range .Messages }}{{ $last = .Role }}{{ end }}'
TEMPLATES = {
    "open": TURNS + LAST_ROLE + '{{ if ne $last "assistant" }}' + NEW_TURN + "{{ end }}",
    "closed": TURNS + NEW_TURN,
}
MODELFILE = 'FROM ./weights\nPARAMETER num_thread 1\nTEMPLATE """{}"""\n'
"""The model uses one thread. Several would wait for each other while other tests hold a core."""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if not shutil.which("ollama"):
        assert not os.environ.get("CI"), "CI must install ollama"
        pytest.skip("ollama is not on the PATH")
    from huggingface_hub import snapshot_download

    home = tmp_path_factory.mktemp("ollama")
    snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        local_dir=home / "weights",
        allow_patterns=["model.safetensors", "config.json", "tokenizer*.json"],
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"HOME": home, "OLLAMA_HOST": address, "OLLAMA_MODELS": home / "models"}
    environment = os.environ | {k: str(v) for k, v in settings.items()} | {"OLLAMA_NO_CLOUD": "1"}

    def ollama(*arguments):
        return subprocess.run(
            ["ollama", *arguments], env=environment, cwd=home, capture_output=True
        )

    with subprocess.Popen(
        ["ollama", "serve"], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            assert any(not ollama("list").returncode or time.sleep(0.5) for _ in range(60))
            for name, template in TEMPLATES.items():
                (home / "Modelfile").write_text(MODELFILE.format(template))
                created = ollama("create", name)
                assert not created.returncode, created.stderr[-2000:]
            yield address
        finally:
            server.terminate()


class Stripe(BaseModel):
    colour: Literal["red", "blue", "green"]


def differs(stripes, request):
    return "it is the colour of the last stripe" if stripes[-2:-1] == stripes[-1:] else None


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_plan_is_sound_under_either_template(host, template, monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_HOST", host)
    task = Task(
        "Colour the stripes of a flag. Neighbours must differ.",
        step=Stripe,
        check=differs,
        done=lambda stripes, _: len(stripes) == 4,
    )
    llm = record(f"ollama:{template}", tmp_path / "calls.jsonl")
    method = AoTRunnable(task, llm, budget=Budget(output_tokens=1500))
    result = AoTOutputParser(task, strict=False).invoke(method.invoke("Four stripes"))
    calls = [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text().splitlines()]
    print(result.status, [call["reply"] for call in calls])
    assert calls[-1]["traits"]["prefill"] == (template == "open")
    assert result.answer, "it was not helped to a single step"
    assert not any(differs(result.answer[:n], None) for n in range(2, len(result.answer) + 1))
    assert (result.status == "solved") == (len(result.answer) == 4)
    assert (
        AoTOutputParser(task, "Four stripes", strict=False).parse(result.text).status
        == result.status
    )


@pytest.mark.parametrize("llm", ["ollama:closed", "openai:closed"])
def test_a_crossword_is_searched_by_weights_whatever_the_template(host, llm, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://{host}/v1")
    method = AoTRunnable("crossword", llm, budget=Budget(queries=15))
    result = AoTOutputParser().invoke(method.invoke(CLUES))
    assert (result.method, result.queries, result.usage.estimated) == ("weighted", 15, False)
    assert any(result.runners_up.values())


@pytest.mark.parametrize("text", ["Ada went home. " * 4000, "ต้นไม้ " * 900], ids=["prose", "dense"])
def test_a_document_past_the_models_context_is_an_error(host, monkeypatch, text):
    """The dense text has far more tokens than we estimate, so only Ollama sees the overflow."""
    monkeypatch.setenv("OLLAMA_HOST", host)
    with pytest.raises(ContextOverflowError, match="8192"):
        with_checked_output("ollama:closed", Stripe).invoke(text)
