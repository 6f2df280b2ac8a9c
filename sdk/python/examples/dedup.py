"""dedup.py INPUT OUTPUT: web text without its near duplicates, as JSON Lines.

INPUT is JSON Lines with a field `text`, or WET files if its name has `.wet` in it, as in `crawl/*.wet.gz`. Two
documents are alike if they share a band of their MinHash signatures, which is likely once about 72% of their word
5-grams are the same. Of each cluster of documents that are alike, directly or through others, the longest is kept.
"""

# /// script
# dependencies = ["numpy"]
# ///
import hashlib
import re
import sys
import zlib

import numpy as np

import mayflow

SHINGLE_WORDS, BANDS, ROWS = 5, 14, 8
WORD = re.compile(r"\w+")
NUMBER = re.compile(r"\d+")
# Odd multipliers, for the words of a shingle and for the hash functions. They are the same on every run and machine.
ODD = np.frombuffer(hashlib.shake_128(b"dedup").digest(8 * (SHINGLE_WORDS + BANDS * ROWS)), "<u8") | np.uint64(1)
SHINGLES_AT_ONCE = 4096


def read(path):
    if ".wet" not in path:
        return mayflow.read_json(path)
    pages = mayflow.read_warc(path).filter(lambda record: record["warc_type"] == "conversion")
    return pages.map(lambda page: {"url": page["warc_target_uri"], "text": as_text(page["content"])})


def as_text(content):
    return content if isinstance(content, str) else content.decode(errors="replace")


def identity(document):
    """The same for equal texts, and least for the longest."""
    text = document["text"].encode(errors="surrogatepass")
    return (2**32 - 1 - len(text)).to_bytes(4, "big") + hashlib.blake2b(text, digest_size=16).digest()


def bands(document):
    words = WORD.findall(NUMBER.sub("0", document["text"].lower()))
    count = len(words) - SHINGLE_WORDS + 1
    if count < 1:
        return []
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64, len(words))
    shingles = sum(hashes[at : at + count] * ODD[at] for at in range(SHINGLE_WORDS))
    shingles ^= shingles >> np.uint64(32)
    pieces = (shingles[at : at + SHINGLES_AT_ONCE] for at in range(0, count, SHINGLES_AT_ONCE))
    signature = np.min([np.outer(ODD[SHINGLE_WORDS:], piece).min(axis=1) for piece in pieces], axis=0)
    own = identity(document)
    return [(hashlib.blake2b(band, digest_size=12).digest(), own) for band in signature.reshape(BANDS, ROWS)]


def links(bucket):
    """Each member is linked to the first, both ways. That connects them all, with few edges."""
    _, members = bucket
    first = next(members)
    for other in members:
        if other != first:
            yield from [(first, other), (other, first)]


def clusters(edges):
    """Each node, with the least node that it is connected to."""
    labels = edges.map(lambda edge: (edge[0], (edge[0], True))).reduce_by_key(min).persist()
    while (news := labels.filter(lambda pair: pair[1][1])).take(1):
        offers = edges.join(news).map(lambda pair: (pair[1][0], (pair[1][1][0], True)))
        # An offer that only equals a label loses to it, since False is less than True.
        known = labels.map_values(lambda label: (label[0], False))
        labels = known.union(offers).reduce_by_key(min).persist()
    return labels.map_values(lambda label: label[0])


def kept(pair):
    if pair[1] is not None:
        mayflow.counter("kept").add()
        yield pair[1]


def deduplicate(documents):
    edges = documents.flat_map(bands).group_by_key().flat_map(links).distinct().persist()
    losers = clusters(edges).filter(lambda pair: pair[0] != pair[1]).map_values(lambda _: None)
    # Equal texts meet here too, and the first is kept.
    return documents.key_by(identity).union(losers).reduce_by_key(lambda first, later: later and first).flat_map(kept)


if __name__ == "__main__":
    job = deduplicate(read(sys.argv[1])).write_json(sys.argv[2])
    print("Kept", job.counters.get("kept", 0), "documents")
