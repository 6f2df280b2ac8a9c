"""duckdb_jobs.py JOB IN OUT: DuckDB's form of each job."""

import os
import sys

import duckdb

job, source, out = sys.argv[1:]
PLAIN = "auto_detect=false, header=false, quote='', escape='', delim='\t'"
VISITS = """{sourceIP: VARCHAR, destURL: VARCHAR, visitDate: VARCHAR, adRevenue: DOUBLE, userAgent: VARCHAR,
    countryCode: VARCHAR, languageCode: VARCHAR, searchWord: VARCHAR, duration: INTEGER}"""
EVENTS = (
    f"read_json('{source}/*', format='newline_delimited', columns={{service: VARCHAR, status: INT, bytes: BIGINT}})"
)
TRAFFIC = "SELECT service, status, sum(bytes) FROM {} GROUP BY ALL"
QUERIES = {
    "traffic-jsonl": TRAFFIC.format(EVENTS),
    "traffic-csv": TRAFFIC.format(f"read_csv('{source}/*')"),
    "traffic-parquet": TRAFFIC.format(f"read_parquet('{source}/*')"),
    "pricing-parquet": f"""SELECT year(l_shipdate), (sum(l_extendedprice * l_discount) * 10000)::BIGINT
        FROM read_parquet('{source}/*') WHERE l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24 GROUP BY ALL""",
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
