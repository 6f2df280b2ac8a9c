"""Looking at a dataset: `schema`, `show`, `explain`, `repr`, and what its functions print."""

import json
import time
from datetime import date
from operator import add

import nbclient
import nbformat
import pyarrow as pa
import pyarrow.parquet as pq
from conftest import command, run_script, script_variables, write

import mayflow

SMALL_SPLITS = {"mapreduce.input.fileinputformat.split.maxsize": 2000, "mayflow.input.pack": False}


def test_the_schema_of_json_has_every_field_and_every_type(client):
    write("in/a.jsonl", '{"id": 1, "user": {"name": "ada"}, "cost": 1, "note": null}\n')
    write("in/b.jsonl", '{"id": "x", "user": {"age": 3}, "cost": 1.5, "tags": [["a"], []]}\n')
    schema = mayflow.read_json("in").schema()
    assert schema == {
        "id": "int | string",
        "user": "struct<name:string,age:int>",
        "cost": "double",
        "note": "null",
        "tags": "list<list<string>>",
    }
    assert repr(schema).endswith("From all 2 rows.")
    assert mayflow.from_items([("a", date(2026, 1, 5))]).schema() == {"item": "tuple<string,date>"}
    assert mayflow.from_items([]).schema() == {}
    assert mayflow.from_items(["id"]).map(lambda name: schema[name]).collect() == ["int | string"]


def test_the_schema_of_parquet_is_what_its_files_declare(client):
    write("in/_SUCCESS", "")
    pq.write_table(pa.table({"x": pa.array([None, None], pa.float32())}), "in/a.parquet")
    pq.write_table(pa.table({"day": pa.array([], pa.date32())}), "in/b.parquet")
    rows = mayflow.read_parquet("in")
    assert rows.schema() == {"x": "float", "day": "date"}
    assert rows.filter(lambda _: False).schema() == rows.schema()
    assert rows.map_batches(lambda batch: {"n": [len(batch)]}).schema() == {"n": "int"}


def test_schema_and_show_read_only_the_start_of_a_large_input_and_say_so(capsys):
    for number in range(40):
        write(f"in/{number:02}.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(20)))
    write("in/99.jsonl", '{"late": true}\n')
    with mayflow.Client(settings=SMALL_SPLITS):
        rows = mayflow.read_json("in")
        assert rows.schema() == {"n": "int"}
        assert "only the start of its first 16 splits was read" in repr(rows.schema())
        assert rows.schema(whole=True) == {"n": "int", "late": "bool"}
        assert rows.filter(lambda row: "late" in row).schema() == {"late": "bool"}
        write("in/98.jsonl", "not JSON\n")
        rows.show(2)
    said = "n\n-\n0\n1\nThe first 2 rows. Of the input, only the start of its first split was read.\n"
    assert capsys.readouterr().out == said


def test_show_tells_types_apart_and_keeps_text_from_the_terminal(client, capsys):
    mayflow.from_items([{"a": 7, "\x1b[2J": None}, {"a": "7\n", "b": "x" * 500}]).show()
    header, _, first, second, note = capsys.readouterr().out.splitlines()
    assert header.split() == ["a", "[2J", "b"] and first.split() == ["7", "None"]
    assert second.startswith("'7\\n'") and len(second) < 100 and note == "Those are all 2 rows."


def test_explain_and_repr_name_the_operators_and_run_nothing(capsys):
    def parse(line):
        return line, 1

    counts = mayflow.read_text("s3://absent/logs").map(parse).reduce_by_key(add, 4)
    chain = counts.join(mayflow.from_items([]), broadcast=True).sort_by(len, partitions=1)
    chain.explain()
    parsing = f"read_text('s3://absent/logs') -> map(parse (test_exploring.py:{parse.__code__.co_firstlineno}))"
    assert capsys.readouterr().out.splitlines() == [
        *("Stage 1", "  from_items"),
        *("Stage 2", f"  {parsing}", "  stage 1, broadcast"),
        "  shuffle for reduce_by_key to 4 -> broadcast join -> key_by(len)",
        *("Stage 3", "  stage 2", "  shuffle for sort_by to 1"),
    ]
    assert repr(counts) == f"<mayflow.Dataset: {parsing} -> reduce_by_key>"


def test_a_notebook_gets_html_in_which_data_stays_text_and_the_cell_gets_prints(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", script_variables()["PYTHONPATH"])
    monkeypatch.setenv("IPYTHONDIR", str(folder))
    start = "import mayflow; client = mayflow.Client(progress=False); rows = mayflow.from_items([{'<b>': '<i>'}])"
    cells = [start, "rows.show()", "rows.schema()", "rows.map(lambda row: print('saw', row)).count();"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, timeout=120).execute()
    [shown], [schema], [printed] = (cell.outputs for cell in notebook.cells[1:])
    assert "&lt;b&gt;</th>" in shown.data["text/html"] and "<i>" not in shown.data["text/html"]
    assert "string</td>" in schema.data["text/html"] and "From all 1 rows" in schema.data["text/plain"]
    assert printed.text == "saw {'<b>': '<i>'}\n"


def test_what_functions_print_is_shown_within_a_bound():
    output, errors = run_script("""
        import mayflow
        print(mayflow.from_items([1, 2]).map(lambda n: print("saw", n, "\\x1b[2J")).count())
        print(mayflow.from_items(range(100_000)).map(print).count())
    """)
    lines = errors.splitlines()
    assert output == "2\n100000\n" and sorted(lines[:2]) == ["saw 1  [2J", "saw 2  [2J"]
    assert len(lines) == 203 and "mayflow job logs job_" in lines[-1]


def test_a_report_names_the_function_that_took_the_time(client):
    def slow(number):
        time.sleep(0.4)
        return number

    def of_partition(numbers):
        yield from numbers

    numbers = mayflow.from_items(range(8), 1).map(str).map(lambda text: slow(int(text))).map_partitions(of_partition)
    report = json.loads(command("job", "history", numbers.write_text("out").id, "--json"))
    [stage] = report["stages"]
    times = {function["name"].split()[0]: function["ms"] for function in stage["functions"]}
    assert (stage["records_read"], stage["records_written"]) == (8, 8)
    assert times["slow"] > 3000 > times.get("of_partition", 0)
    assert f"Most of the time is in slow (test_exploring.py:{slow.__code__.co_firstlineno})" in report["advice"][0]


def test_a_function_that_computes_is_not_hidden_by_one_that_waits_for_a_moment(client):
    def spin(number):
        end = time.thread_time() + 0.002
        while time.thread_time() < end:
            pass

    job = mayflow.from_items(range(500), 1).map(spin).map(lambda _: time.sleep(0.0001)).write_text("out")
    [stage] = json.loads(command("job", "history", job.id, "--json"))["stages"]
    assert next(it["ms"] for it in stage["functions"] if it["name"].startswith("spin")) > 700


def test_a_task_that_stops_early_prints_nothing_of_its_own(client, capsys):
    assert [mayflow.from_items(range(40), 4).take(1) for _ in range(15)] == [[0]] * 15
    assert capsys.readouterr().err == ""
