"""Writes a Llama-shaped Hugging Face model as GGUF, for the tests that run llama.cpp's server."""

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer

_SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
}


def write_gguf(name, path, tokenizer_directory):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    for setting, attribute in _SETTINGS.items():
        getattr(writer, f"add_{setting}")(getattr(config, attribute))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokenizer.save_pretrained(tokenizer_directory)
    pieces = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    is_control = [token_id in tokenizer.added_tokens_decoder for token_id in range(config.vocab_size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(pieces)
    writer.add_token_types([gguf.TokenType.CONTROL if flag else gguf.TokenType.NORMAL for flag in is_control])
    gguf.SpecialVocab(tokenizer_directory, load_merges=True).add_to_gguf(writer, quiet=True)

    tensor_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    half = config.head_dim // 2
    for key, parameter in model.named_parameters():
        weights = parameter.detach().float()
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbouring rows, and transformers a head's halves
            weights = weights.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(f"{tensor_names.get_name(key.removesuffix('.weight'))}.weight", weights.contiguous().numpy())
    for part in ("header", "kv_data", "tensors"):
        getattr(writer, f"write_{part}_to_file")()
    writer.close()
    return path
