"""The package's examples give the right answers."""

import gzip
import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers
from conftest import ROOT, command, lines_of, script_variables, write

corpus = runpy.run_path(str(ROOT / "tests/bench/corpus.py"))


def start(name, *arguments):
    script = ROOT / "sdk/python/examples" / name
    return subprocess.Popen(
        [sys.executable, script, *arguments], env=script_variables(), stdout=subprocess.PIPE, text=True
    )


def run(name, *arguments):
    process = start(name, *arguments)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return output


def test_dedup_finds_the_planted_duplicates_and_is_the_same_through_kills(empty_cluster, monkeypatch):
    corpus["make"](Path("corpus"), 1500)
    with monkeypatch.context() as embedded:
        embedded.delenv("MAYFLOW_NATS")
        embedded.setenv("MAYFLOW_STORE", "store")
        said = run("dedup.py", "corpus", "kept")
    precision, recall = corpus["score"](Path("corpus"), Path("kept"))
    assert precision > 0.99 and recall > 0.99 and said == f"Kept {len(lines_of('kept'))} documents\n"

    cluster = empty_cluster
    cluster.coordinator("--tracker-expiry", "2s")
    cluster.worker()
    command("fs", "put", "corpus", f"{cluster.prefix}/corpus")
    process = start("dedup.py", f"{cluster.prefix}/corpus", f"{cluster.prefix}/kept")
    kills = 0
    while process.poll() is None and kills < 3:
        if any(job["running"] for job in json.loads(command("job", "list", "--json"))):
            cluster.processes[-1].kill()
            kills += 1
            cluster.worker()
        time.sleep(0.1)
    assert (process.wait(timeout=300), kills > 0) == (0, True)
    assert command("fs", "cat", f"{cluster.prefix}/kept").splitlines() == lines_of("kept")


def test_dedup_reads_wet_and_keeps_the_longest():
    def record(kind, url, text):
        head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nContent-Length: {len(text)}\r\n\r\n"
        return gzip.compress(head.encode() + text + b"\r\n\r\n")

    page = " ".join(f"{first}{second}" for first in "abcdefghijklmnop" for second in "qrstuvwxyz").encode()
    pages = {"short": page, "long": page.upper() + b" \xff more", "tiny": b"hello", "twin": b"hello", "empty": b""}
    write("a.wet.gz", record("warcinfo", "", b"x") + b"".join(record("conversion", *each) for each in pages.items()))
    run("dedup.py", "a.wet.gz", "kept")
    assert sorted(json.loads(line)["url"] for line in lines_of("kept")) == ["empty", "long", "tiny"]


def test_top_products():
    write("products.csv", "id,name,category\n" + "".join(f"p{n},name {n},{'ab'[n // 12]}\n" for n in range(13)))
    write("orders.jsonl", "".join(json.dumps({"product": f"p{n % 14}", "cents": n % 14}) + "\n" for n in range(28)))
    run("top_products.py", "orders.jsonl", "products.csv", "top")
    best = [f"a,name {n},{2 * n}" for n in range(11, 1, -1)]
    assert lines_of("top") == ["category,name,cents", *best, "b,name 12,24"]


def test_cloudtrail():
    call = {"eventSource": "s3.amazonaws.com", "eventName": "GetObject", "userIdentity": {"arn": "ada"}}
    denied = call | {"errorCode": "AccessDenied"}
    for day, events in enumerate([[call, denied], [denied, denied | {"userIdentity": {"invokedBy": "glue"}}]]):
        write(f"logs/2026/01/0{day}/a.json.gz", gzip.compress(json.dumps({"Records": events}).encode()))
    assert run("cloudtrail.py", "logs") == "2 ada s3:GetObject\n1 glue s3:GetObject\n"


def test_embed_loads_its_model_once_for_each_process_and_writes_float32_vectors():
    words = ["[PAD]", "[UNK]", "red", "green", "blue"]
    table = np.random.default_rng(1).normal(size=(len(words), 8)).astype(np.float32)
    Path("model").mkdir()
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({it: n for n, it in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("model/tokenizer.json")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        lookup (int64[N, M] input_ids) => (float[N, M, 8] tokens) { tokens = Gather(table, input_ids) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, "model/model.onnx")
    texts = [[words[2 + (n + at) % 3] for at in range(1 + n % 5)] for n in range(600)]
    for part in range(12):
        rows = ({"id": n, "text": " ".join(texts[n])} for n in range(part * 50, part * 50 + 50))
        write(f"documents/{part:02}.jsonl", "\n".join(json.dumps(row | {"pad": "x" * 22_000}) for row in rows))

    loads = int(run("embed.py", "model", "documents", "vectors").split()[3])
    written = pq.read_table("vectors").sort_by("id")
    assert loads <= os.cpu_count() and len(list(Path("vectors").glob("part-*"))) >= 6
    assert written.schema.field("vector").type.value_type == pa.float32()
    means = np.array([table[[words.index(word) for word in text]].mean(axis=0) for text in texts])
    assert np.allclose(written["vector"].to_pylist(), means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-6)
