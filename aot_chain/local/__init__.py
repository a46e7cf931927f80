"""The inference engines of the models that run in this process.

    gguf, huggingface   a `Decoder` for llama.cpp, and one for transformers
    decoding            generates a reply on any `Decoder`, under a grammar
    sharing             lets concurrent requests take turns on one `Decoder`
    ctranslate          runs the embedded model

The chat models in `aot_chain.models` are thin wrappers around these.
"""
