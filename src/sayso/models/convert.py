"""Converting Granite's published weights (in bfloat16) to an 8-bit GGUF file, without PyTorch."""

import os
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from sayso.core.json import JsonObject, loads

SOURCE_FILES = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")
_Q8 = gguf.GGMLQuantizationType.Q8_0
_Tensors = Iterator[tuple[str, NDArray[np.float32]]]


def convert(config_file: Path, tokenizer_file: Path, template_file: Path, tensors_file: Path, *, target: Path) -> None:
    """Write the GGUF file, and return once it is on disk."""
    config = loads(config_file.read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    _add_dimensions(writer, config)
    _add_tokenizer(writer, config, loads(tokenizer_file.read_bytes()))
    writer.add_chat_template(template_file.read_text("utf-8"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    for source_name, tensor in _in_llama_layout(_tensors(tensors_file), config):
        if (name := names.get_name(source_name, try_suffixes=(".weight",))) is None:
            raise ValueError(f"Granite has no tensor {source_name}")
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, _Q8), raw_dtype=_Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with target.open("r+b") as file:
        os.fsync(file.fileno())


def _add_dimensions(writer: gguf.GGUFWriter, config: JsonObject) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: JsonObject, tokenizer: JsonObject) -> None:
    numbers, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(numbers, key=numbers.get)
    # Control tokens are left out of a reply's text. `<tool_call>` must stay in it, for the server to find the call.
    added = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _in_llama_layout(tensors: _Tensors, config: JsonObject) -> _Tensors:
    """Yield the tensors as llama.cpp reads them: gate and up projections apart, and each head's halves interleaved."""
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors:
        if "shared_mlp.input_linear" in name:
            gate, up = np.split(tensor, 2)
            yield name.replace("shared_mlp.input_linear", "mlp.gate_proj"), gate
            yield name.replace("shared_mlp.input_linear", "mlp.up_proj"), up
        elif heads := rotated.get(name.split(".")[-2]):
            yield name, tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def _tensors(file: Path) -> _Tensors:
    """Yield the tensors of a safetensors file as float32, because NumPy has no bfloat16.

    The file holds the length of a JSON header, the header, and the data.
    """
    raw = np.memmap(file, np.uint8, "r")
    data = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = loads(raw[8:data].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"the tensor {name} is {entry['dtype']}, not BF16")
        start, end = entry["data_offsets"]
        upper_halves = np.asarray(raw[data + start : data + end]).view("<u2")
        yield name, (upper_halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
