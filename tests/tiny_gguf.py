"""Tiny GGUF models with random weights and a token for each byte. They write noise, which depends
on all that they have read, so a cache that is out of step shows in the output."""

import gguf
import numpy as np

WIDTH = 64
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)
LAYERS = {
    "llama": dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (WIDTH, WIDTH))
    | dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), (WIDTH, WIDTH))
    | {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)},
    "mamba": {
        "attn_norm": (WIDTH,),
        "ssm_in": (4 * WIDTH, WIDTH),
        "ssm_conv1d": (2 * WIDTH, 4),
        "ssm_x": (4 + 2 * 16, 2 * WIDTH),
        "ssm_dt": (2 * WIDTH, 4),
        "ssm_out": (WIDTH, 2 * WIDTH),
    },
}


def write(path, kind="llama", context=8192, template=CHATML, words=()):
    out, random = gguf.GGUFWriter(path, kind), np.random.default_rng(0)
    out.add_context_length(context)
    out.add_embedding_length(WIDTH)
    out.add_block_count(1)
    out.add_feed_forward_length(WIDTH * (kind == "llama"))
    out.add_head_count(int(kind == "llama"))
    out.add_layer_norm_rms_eps(1e-5)

    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, shown), *map(chr, range(256, 512 - len(shown))), "zz", *words]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list([*tokens, "<|im_start|>", "<|im_end|>"])
    out.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * 2)
    out.add_token_merges(["z z"])
    out.add_bos_token_id(len(tokens))
    out.add_eos_token_id(len(tokens) + 1)
    if template:
        out.add_chat_template(template)

    shapes = {f"blk.0.{name}": shape for name, shape in LAYERS[kind].items()}
    shapes |= dict.fromkeys(("token_embd", "output"), (len(tokens) + 2, WIDTH))
    for name, shape in (shapes | {"output_norm": (WIDTH,)}).items():
        weight = random.normal(size=shape) / 4 if shape[1:] else np.ones(shape)
        out.add_tensor(f"{name}.weight", weight.astype(np.float32))
    if kind == "mamba":
        out.add_ssm_conv_kernel(4)
        out.add_ssm_inner_size(2 * WIDTH)
        out.add_ssm_state_size(16)
        out.add_ssm_time_step_rank(4)
        out.add_tensor("blk.0.ssm_a", np.full((2 * WIDTH, 16), -0.003, np.float32))
        for name in ("ssm_conv1d.bias", "ssm_dt.bias", "ssm_d"):
            out.add_tensor(f"blk.0.{name}", np.zeros(2 * WIDTH, np.float32))

    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return f"gguf:{path}"
