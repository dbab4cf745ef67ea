"""`to_gguf.py MODEL FILE` converts a SmolLM2 model for llama.cpp. It runs in `.peers/gguf`."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (gives numpy the weights' bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokeniser(writer, folder):
    tokeniser = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokeniser["model"]["vocab"]
    special = {each["content"] for each in tokeniser["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    width, kind = config["hidden_size"], gguf.GGMLQuantizationType.Q8_0
    half_a_head = width // config["num_attention_heads"] // 2
    for name, stored in load_file(folder / "model.safetensors").items():
        weights = stored.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            weights = weights.reshape(-1, 2, half_a_head, width).swapaxes(1, 2).reshape(-1, width)
        renamed = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(renamed, weights)
        else:
            writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)


def convert(model, path):
    wanted = ["config.json", "tokenizer*.json", "model.safetensors"]
    folder = Path(snapshot_download(model, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    add_shape(writer, config)
    add_tokeniser(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
