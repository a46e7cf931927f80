"""Tiny GGUF models with random weights and a token for each byte.

They write noise that depends on all that they have read, so a wrong cache shows in the output.
"""

import gguf
import numpy as np

WIDTH = 64
WINDOW = 128
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)


def _matrices(names):
    return dict.fromkeys(names.split(), (WIDTH, WIDTH))


def _norms(names):
    return dict.fromkeys(names.split(), (WIDTH,))


_FEED_FORWARD = _matrices("ffn_gate ffn_up ffn_down") | _norms("attn_norm ffn_norm")
_ATTENTION = _matrices("attn_q attn_k attn_v attn_output") | _FEED_FORWARD
_NORMED_ATTENTION = _ATTENTION | _norms("attn_q_norm attn_k_norm")
_CONVOLUTION = _FEED_FORWARD | {
    "shortconv.conv": (WIDTH, 3),
    "shortconv.in_proj": (3 * WIDTH, WIDTH),
    "shortconv.out_proj": (WIDTH, WIDTH),
}
_STATE_SPACE = {
    "attn_norm": (WIDTH,),
    "ssm_in": (4 * WIDTH, WIDTH),
    "ssm_conv1d": (2 * WIDTH, 4),
    "ssm_x": (4 + 2 * 16, 2 * WIDTH),
    "ssm_dt": (2 * WIDTH, 4),
    "ssm_out": (WIDTH, 2 * WIDTH),
}
LAYERS = {
    "llama": [_ATTENTION],
    "gemma3": [_NORMED_ATTENTION | _norms("post_attention_norm post_ffw_norm")] * 6,
    "lfm2": [_CONVOLUTION, _NORMED_ATTENTION],
    "mamba": [_STATE_SPACE],
}
"""Full attention, a sliding window, a hybrid and a recurrent model."""


def _add_vocabulary(out, words, has_pieces):
    """Returns its size. With `has_pieces` it is SentencePiece's, which adds spaces to a text."""
    kinds = gguf.TokenType
    if has_pieces:
        tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *map(chr, range(33, 127))]
        types = [kinds.BYTE] * 256 + [kinds.NORMAL] * (len(tokens) - 256)
        out.add_tokenizer_model("llama")
    else:
        shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
        tokens = [*map(chr, shown), *map(chr, range(256, 512 - len(shown))), "zz", *words]
        types = [kinds.NORMAL] * len(tokens)
        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre("smollm")
        out.add_token_merges(["z z"])
    out.add_token_list([*tokens, "<s>", "<|im_end|>", "<|im_start|>"])
    out.add_token_types(types + [kinds.CONTROL] * 3)
    out.add_bos_token_id(len(tokens))
    out.add_eos_token_id(len(tokens) + 1)
    return len(tokens) + 3


def _add_particulars(out, kind):
    if kind == "gemma3":
        out.add_sliding_window(WINDOW)
    elif kind == "lfm2":
        out.add_head_count_kv([0, 1])
        out.add_shortconv_l_cache(3)
    elif kind == "mamba":
        out.add_ssm_conv_kernel(4)
        out.add_ssm_inner_size(2 * WIDTH)
        out.add_ssm_state_size(16)
        out.add_ssm_time_step_rank(4)
        out.add_tensor("blk.0.ssm_a", np.full((2 * WIDTH, 16), -0.003, np.float32))
        for name in ("ssm_conv1d.bias", "ssm_dt.bias", "ssm_d"):
            out.add_tensor(f"blk.0.{name}", np.zeros(2 * WIDTH, np.float32))


def write(
    path,
    kind="llama",
    context=8192,
    template=CHATML,
    words=(),
    has_pieces=False,
    add_bos=False,
    split_max_tensors=0,
):
    """Write a model, and return its model string."""
    out = gguf.GGUFWriter(path, kind, split_max_tensors=split_max_tensors)
    out.add_context_length(context)
    out.add_embedding_length(WIDTH)
    out.add_block_count(len(LAYERS[kind]))
    out.add_feed_forward_length(WIDTH * (kind != "mamba"))
    out.add_head_count(int(kind != "mamba"))
    out.add_layer_norm_rms_eps(1e-5)
    out.add_add_bos_token(add_bos)
    if template:
        out.add_chat_template(template)
    size = _add_vocabulary(out, words, has_pieces)

    layers = enumerate(LAYERS[kind])
    shapes = {f"blk.{n}.{name}": shape for n, layer in layers for name, shape in layer.items()}
    shapes["token_embd"] = (size, WIDTH)
    if kind == "lfm2":
        shapes["token_embd_norm"] = (WIDTH,)
    else:
        shapes |= {"output": (size, WIDTH), "output_norm": (WIDTH,)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.normal(size=shape) / 4 if shape[1:] else np.ones(shape)
        out.add_tensor(f"{name}.weight", weight.astype(np.float32))
    _add_particulars(out, kind)

    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return f"gguf:{out.format_shard_names(path)[0]}"
