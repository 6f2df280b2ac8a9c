"""duckdb_jobs.py wordcount|sort|agg IN OUT: DuckDB's form of each job."""

import os
import sys

import duckdb

job, source, out = sys.argv[1:]
PLAIN = "auto_detect=false, header=false, quote='', escape='', delim='\t'"
VISITS = """{sourceIP: VARCHAR, destURL: VARCHAR, visitDate: VARCHAR, adRevenue: DOUBLE, userAgent: VARCHAR,
    countryCode: VARCHAR, languageCode: VARCHAR, searchWord: VARCHAR, duration: INTEGER}"""
QUERIES = {
    "wordcount": f"""SELECT word, count(*) FROM (SELECT unnest(string_split(line, ' ')) AS word
        FROM read_csv('{source}/*', {PLAIN}, columns={{line: VARCHAR}})) GROUP BY word""",
    "sort": f"FROM read_csv('{source}/*', {PLAIN}, columns={{k: VARCHAR, v: VARCHAR}}) ORDER BY k",
    "agg": f"""SELECT substr(sourceIP, 1, 8), sum(adRevenue)
        FROM read_csv('{source}/*', auto_detect=false, header=false, columns={VISITS}) GROUP BY 1""",
}
os.makedirs(out)
threads = len(os.sched_getaffinity(0))
config = {"threads": threads, "autoinstall_known_extensions": False, "temp_directory": os.environ["TMPDIR"]}
written = "FORMAT csv, header false, quote '', escape '', delimiter '\t'"
duckdb.connect(config=config).execute(f"COPY ({QUERIES[job]}) TO '{out}/part-00000' ({written})")
