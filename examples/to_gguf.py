"""Writes a llama, qwen2 or qwen3 model from Hugging Face as a GGUF file.

python examples/to_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct model.gguf --format Q4_0

It needs `pip install huggingface-hub`. llama.cpp's converter knows far more models.
"""

import argparse
import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - With it, safetensors can give bf16 to NumPy.
import numpy as np
from safetensors import safe_open

Format = gguf.GGMLQuantizationType
ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}


def download(name: str) -> Path:
    """The folder of a model on the hub, unless `name` is a folder already."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


def convert(folder: Path, path: Path, format: str = "Q8_0") -> None:
    config = json.loads((folder / "config.json").read_text("utf-8"))
    name = config["model_type"].replace("mistral", "llama")
    if name not in ("llama", "qwen2", "qwen3"):
        raise SystemExit(f"{folder} holds a {name} model, and not llama, qwen2 or qwen3")
    writer = gguf.GGUFWriter(path, name)
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    add_settings(writer, config, width)
    add_rotary_settings(writer, config, width)
    if (folder / "tokenizer.json").exists():
        add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(ARCHITECTURES[name], config["num_hidden_layers"])
    for file in sorted(folder.glob("model*.safetensors")):
        with safe_open(file, "numpy") as tensors:
            for key in tensors.keys():  # noqa: SIM118 - It is no dict.
                array = tensors.get_tensor(key).astype(np.float32)
                if name == "llama" and key.split(".")[-2] in ("q_proj", "k_proj"):
                    # In GGUF's llama, the two channels of a rotated pair are neighbours.
                    halves = array.reshape(-1, 2, width // 2, array[0].size)
                    array = halves.swapaxes(1, 2).reshape(array.shape)
                stored = Format[format] if array.ndim == 2 else Format.F32
                data = gguf.quantize(array, stored)
                writer.add_tensor(names.get_name(key, (".weight", ".bias")), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_settings(writer: gguf.GGUFWriter, config: dict, width: int) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads", config["num_attention_heads"]))
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_rotary_settings(writer: gguf.GGUFWriter, config: dict, width: int) -> None:
    rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
    kind, base = rope.get("rope_type", rope.get("type", "default")), rope.get("rope_theta", 1e4)
    trained = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
    writer.add_rope_dimension_count(width)
    writer.add_rope_freq_base(base)
    if kind == "llama3":
        turns = trained / (2 * np.pi) * base ** (-np.arange(0, width, 2) / width)
        speeds = np.interp(
            turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1]
        )
        writer.add_tensor("rope_freqs.weight", np.float32(1 / speeds))
    elif kind != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(trained)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    """For byte-level BPE, which is what these families have had since Llama 3."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    numbers, tokens = range(config["vocab_size"]), tokens | added
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2" if "qwen" in config["model_type"] else "default")
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in numbers])
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if n in added else kinds.NORMAL for n in numbers])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a model's name on the hub, or its folder")
    parser.add_argument("output", type=Path)
    formats = ["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q5_1", "Q4_0", "Q4_1"]
    parser.add_argument("--format", choices=formats, default="Q8_0")
    arguments = parser.parse_args()
    convert(download(arguments.model), arguments.output, arguments.format)
