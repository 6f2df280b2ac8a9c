# /// script
# dependencies = ["numpy", "onnxruntime", "pyarrow", "tokenizers>=1"]
# ///
"""A vector for each document's `text`, from a sentence model in ONNX.

    embed.py MODEL INPUT OUTPUT

MODEL is a folder with `model.onnx` and `tokenizer.json`, such as those of Xenova/all-MiniLM-L6-v2 on Hugging Face.
"""

import os
import sys

import numpy as np
import onnxruntime
import pyarrow as pa
from tokenizers import Padding, Tokenizer, Truncation

import mayflow

MOST_TOKENS = 256


class Embed:
    """Given as a class, it is built once for each process."""

    def __init__(self) -> None:
        mayflow.counter("models loaded").add()
        folder = mayflow.side_file("model")
        tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        tokenizer.truncation, tokenizer.padding = Truncation(MOST_TOKENS), Padding()
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Mayflow sets this to the slot's share of the cores.
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        self.model = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)

    def __call__(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        encoded = self.tokenizer.encode_batch(documents["text"].to_pylist())
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self.model.run(None, {each.name: given[each.name] for each in self.model.get_inputs()})[0]
        sums = (tokens * mask[:, :, None]).sum(axis=1)
        vectors = (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)
        return documents.append_column("vector", pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]))


if __name__ == "__main__":
    model, source, output = sys.argv[1:]
    with mayflow.Client(files=[f"{model}#model"]):
        job = mayflow.read_json(source).map_batches(Embed, batch_size=32).write_parquet(output)
        print(f"Loaded the model {job.counters['models loaded']} times")
