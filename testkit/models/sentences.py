"""A trained sentence encoder from Hugging Face, and real sentences to feed it."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MINILM = "minilm"
_REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def minilm_file(quantized: bool = False) -> Path:
    return Path(hf_hub_download(_REPOSITORY, f"onnx/model{'_quantized' if quantized else ''}.onnx"))


@functools.cache
def sentences() -> list[str]:
    """The prose of Python's language reference, which every installation has, in a seeded order."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,]{30,240}\.(?= )", text)))
    return [found[index] for index in np.random.default_rng(0).permutation(len(found))]


def tokenizer_of(repository: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    # Version 1 needs compiling, and Python 3.10 has no version 1.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def tokenized(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """Padded to the longest."""
    tokenizer = tokenizer_of(_REPOSITORY)
    rows = [np.trim_zeros(list(tokenizer.encode(text).ids)) for text in texts]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int64)
    return {
        "input_ids": ids,
        "attention_mask": (ids > 0).astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


def embeddings(states: np.ndarray, feeds: dict[str, np.ndarray]) -> np.ndarray:
    """The mean over each sentence's tokens, at unit length."""
    total = (states * feeds["attention_mask"][:, :, None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)
