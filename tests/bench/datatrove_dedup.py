"""datatrove_dedup.py INPUT OUTPUT: datatrove's MinHash, with the parameters of the example `dedup.py`.

It splits words at spaces, as the example does, in place of its default, spaCy.
"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WordTokenizer


class Split(WordTokenizer):
    word_tokenize = staticmethod(str.split)
    sent_tokenize = span_tokenize = None


if __name__ == "__main__":
    source, output = sys.argv[1:]
    config = minhash.MinhashConfig(n_grams=5, num_buckets=14, hashes_per_bucket=8)
    cores = os.cpu_count()
    signatures = minhash.MinhashDedupSignature("signatures", config, Split())
    for pipeline, tasks in [
        ([JsonlReader(source), signatures], cores),
        ([minhash.MinhashDedupBuckets("signatures", "buckets", config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster("buckets", "removed", config)], 1),
        ([JsonlReader(source), minhash.MinhashDedupFilter("removed"), JsonlWriter(output, compression=None)], cores),
    ]:
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=min(tasks, cores), start_method="fork").run()
