"""The status pages in a real browser, over an S3 store."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from conftest import command, run_script, write
from playwright.sync_api import expect, sync_playwright

import mayflow

PHONE = {"width": 390, "height": 800}
TOKEN = "the-token"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


class Site:
    """`mayflow ui`, and Streaming jobs that wait until their gate is opened."""

    def __init__(self, cluster, browser):
        self.cluster = cluster
        self.browser = browser
        arguments = [os.environ["MAYFLOW"], "ui", "--listen", "127.0.0.1:0"]
        self.url = cluster.start(arguments, r"listening on (\S+)\n", MAYFLOW_API_TOKEN=TOKEN)[1]
        self.server = cluster.processes[-1]
        self.contexts = []
        self.errors = []

    def serve(self):
        self.cluster.coordinator()
        self.cluster.start([os.environ["MAYFLOW"], "worker", "--listen", "127.0.0.1:0", "--slots", "4"], "taking tasks")

    def open(self, path, token=TOKEN):
        credentials = {"username": "anyone", "password": token}
        self.contexts.append(self.browser.new_context(viewport=PHONE, http_credentials=credentials))
        page = self.contexts[-1].new_page()
        page.on("pageerror", self.errors.append)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(self.url + path)
        return page

    def put(self, name, files):
        for number, content in enumerate(files):
            write(f"{name}-input/{number}", content)
        command("fs", "put", f"{name}-input", f"{self.cluster.prefix}/{name}-input")
        return f"{self.cluster.prefix}/{name}-input"

    def submit(self, name, files=("a\n",), *flags):
        mapper = f"sh -c 'until [ -e \"{self.cluster.folder}/{name}-gate\" ]; do sleep 0.1; done; cat'"
        places = ["-input", self.put(name, files), "-output", f"{self.cluster.prefix}/{name}"]
        flags = ["-D", f"mapreduce.job.name={name}", "-D", "mapred.map.tasks=1", *flags]
        return command("streaming", *flags, *places, "-mapper", mapper, "--detach").strip()

    def finish(self, name, job):
        write(f"{name}-gate", "")
        command("job", "wait", job)


@pytest.fixture
def site(empty_cluster, browser):
    site = Site(empty_cluster, browser)
    yield site
    for context in site.contexts:
        context.close()
    assert site.errors == []


def test_a_job_that_sleeps_is_not_shown_as_done_and_its_end_shows_through_a_selection(site):
    site.serve()
    job = site.submit("nap", ["a\n" * 1000] * 4)
    page = site.open(f"/jobs/{job}")
    expect(page.locator(".bar").first).to_have_text("0/44 running")
    expect(page.locator("#slowest").get_by_text("given all of its input")).to_have_count(4)
    assert page.locator("progress").first.evaluate("bar => bar.position") == 0
    assert "100%" not in page.inner_text("main") + command("job", "status", job)

    page.locator("#summary nav span.id").select_text()
    site.finish("nap", job)
    expect(page.locator("h1 .badge")).to_have_text("succeeded")
    assert page.evaluate("getSelection().toString()") == job
    expect(page.get_by_role("row", name="MAP_INPUT_RECORDS")).to_contain_text("4,000")
    heights = page.locator(".chart text").evaluate_all("all => all.map(it => it.getBoundingClientRect().height)")
    assert min(heights) >= 10
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_refresh_keeps_the_scroll_and_the_focus_and_a_paused_server_is_called_stale(site):
    first, second = site.submit("first"), site.submit("nightly report")
    page = site.open("/")
    expect(page.locator("#queue code").first).to_have_text("mayflow coordinator")
    page.get_by_role("link", name=second).focus()
    table = page.locator("#queue .scroll")
    table.evaluate("table => table.scrollLeft = 150")
    site.serve()
    site.finish("first", first)
    expect(page.locator("#finished")).to_contain_text(first)
    assert (table.evaluate("table => table.scrollLeft"), page.evaluate("document.activeElement.text")) == (150, second)
    site.finish("nightly report", second)
    expect(page.locator("#finished").get_by_role("link", name=second)).to_be_focused()

    site.server.send_signal(signal.SIGSTOP)
    expect(page.locator("#stale")).to_contain_text("stale")
    site.server.send_signal(signal.SIGCONT)
    expect(page.locator("#stale")).to_be_empty()

    page.get_by_role("searchbox").fill("Succeeded nightly")
    page.keyboard.press("Enter")
    expect(page.locator("tbody a")).to_have_text([second])


def test_a_kill_says_when_the_token_is_wrong_and_when_it_is_too_late(site):
    site.serve()
    job = site.submit("doomed", ["a\n"] * 2)
    page = site.open(f"/jobs/{job}", token="guess")
    page.get_by_role("button", name="Kill").click()
    expect(page.locator("main")).to_contain_text("that token is wrong")
    page = site.open(f"/jobs/{job}")
    expect(page.locator(".bar").first).to_contain_text("2 running")
    page.get_by_role("button", name="Kill").press("Enter")
    expect(page.locator("h1 .badge")).to_have_text("killed")
    expect(page.locator("#kill")).to_be_empty()
    page.get_by_role("link", name="All tasks").click()
    page.get_by_role("link", name="killed").click()
    expect(page.get_by_label("Pages")).to_have_text("1 to 2 of 2")

    job = site.submit("quick")
    page = site.open(f"/jobs/{job}")
    # As in a tab that was hidden while the job ended.
    page.route(f"**/jobs/{job}", lambda route: route.abort())
    site.finish("quick", job)
    page.get_by_role("button", name="Kill").click()
    expect(page.locator("#kill")).to_contain_text("came too late")


def test_a_pipeline_shows_the_error_of_its_failed_step_and_what_was_skipped(site):
    site.serve()
    noise = "seq 300 >&2; echo the real error >&2; exit 3"
    steps = f"""
        [[step]]
        name = "parse"
        inputs = ["{site.put("logs", ["a"])}"]
        mapper = "sh -c '{noise}'"
        [[step]]
        name = "report"
        after = ["parse"]
        job = "sort"
        output = "{site.cluster.prefix}/out"
    """
    page = site.open("/pipelines/" + command("pipeline", "run", write("p.toml", steps), "--detach").strip())
    expect(page.locator("#steps .badge")).to_have_text(["failed", "skipped"])
    expect(page.locator("#errors")).to_contain_text("the real error")
    expect(page.locator("#steps td.wide").last).to_have_text('It reads the step "parse", which did not succeed.')

    page.locator("#steps tbody a").first.click()
    page.locator("#failures a").click()
    replay = page.get_by_text("To run it on your machine").locator("code").inner_text()
    variables = {name: value for name, value in os.environ.items() if name != "MAYFLOW_STORE"}
    replayed = subprocess.run([os.environ["MAYFLOW"], *replay.split()[1:]], env=variables, capture_output=True)
    assert b"the real error" in replayed.stderr


def test_the_hot_key_of_a_python_job_is_named_after_its_reduce_fails(site):
    def refuse_bots(pair):
        assert pair[0][0] != "bot"

    site.cluster.coordinator()
    site.cluster.worker()
    with mayflow.Client(settings={"mapreduce.reduce.maxattempts": 1}), pytest.raises(mayflow.JobFailed) as caught:
        pairs = mayflow.from_items(range(4000)).map(lambda n: (("bot", -1.5, None) if n % 20 > 2 else (str(n),), n))
        pairs.group_by_key(sort_by=lambda n: n, partitions=4).map(refuse_bots).count()
    job = caught.value.job_id
    assert "AssertionError: assert 'bot' != 'bot'" in str(caught.value)
    page = site.open(f"/jobs/{job}")
    expect(page.locator("#advice")).to_contain_text("the key ('bot', -1.5, None) has 85% of all records")
    expect(page.locator("#partitions")).to_contain_text(re.compile(r"3,\d\d\d of 4,000 records"))
    assert json.loads(command("job", "history", job, "--json"))["skew"]["ratio"] >= 17


def is_on_screen(locator):
    box = locator.bounding_box()
    return box["x"] >= 0 and box["y"] >= 0 and box["x"] + box["width"] <= PHONE["width"] and box["y"] < PHONE["height"]


def test_a_script_is_one_entry_and_its_jobs_show_their_stages_and_functions(site):
    site.cluster.coordinator()
    site.cluster.worker()
    run_script("""
        import time, mayflow
        def crawl(pair):
            time.sleep(0.5)
            return pair
        pairs = mayflow.from_items([(1, 1), (2, 1), (1, 1)])
        for _ in range(21):
            pairs.count()
        pairs.map(crawl).reduce_by_key(max).sort_by(str, partitions=1).count()
    """)
    page = site.open("/")
    [entry] = page.locator("#finished tbody tr").all()
    expect(entry).to_contain_text(re.compile(r"script.py succeeded22 jobs.* s\$0\.\d*[1-9]"))
    entry.get_by_role("link").click()
    expect(page.locator("#jobs tbody tr")).to_have_count(22)
    page.locator("#jobs tbody a").last.click()
    first, second = page.locator(".stage").all()
    expect(first).to_contain_text("from_items -> map(crawl (script.py:3))")
    expect(first).to_contain_text("It read 3 rows and wrote 2 rows")
    expect(first.get_by_role("row", name="crawl (script.py:3)")).to_contain_text(re.compile(r"\d\.\d s, \d+%"))
    expect(second).to_contain_text("shuffle for sort_by")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.filterwarnings("ignore:bad records were set aside")
def test_records_that_were_set_aside_are_shown_as_they_are(site):
    def parse(line):
        print("parsing")
        return int(line)

    site.cluster.coordinator()
    site.cluster.worker()
    with mayflow.Client():
        lines = mayflow.read_text(site.put("lines", ["1\n`rm` <b>it</b>\n"]), max_bad_records=1)
        job = lines.map(parse).write_text(f"{site.cluster.prefix}/out")
    page = site.open(f"/jobs/{job.id}")
    expect(page.locator("h1 .badge")).to_have_text(["succeeded", "1 set aside"])
    expect(page.locator("#set-aside .notice")).to_contain_text(f"{site.cluster.prefix}/out/_bad_records")
    expect(page.locator("#set-aside .verbatim")).to_have_text(
        ["`rm` <b>it</b>", "ValueError: invalid literal for int() with base 10: '`rm` <b>it</b>'"]
    )
    page.locator("#printed a").click()
    expect(page.locator(".log")).to_have_text("parsing\nparsing")
    expect(site.open("/").locator("#finished .badge")).to_have_text(["succeeded", "1 set aside"])


def test_a_long_traceback_shows_its_exception_and_the_stale_notice_stays_in_view(site):
    def deep(level):
        return (lambda: deep(level - 1))() if level else {}["`key`"]

    site.cluster.coordinator()
    site.cluster.worker()
    with mayflow.Client(settings={"mapreduce.map.maxattempts": 1}), pytest.raises(mayflow.JobFailed) as caught:
        mayflow.from_items([40]).map(deep).count()
    page = site.open(f"/jobs/{caught.value.job_id}")
    expect(page.locator("#summary .exception")).to_have_text("KeyError: '`key`'")
    assert is_on_screen(page.locator("#summary .exception"))
    expect(page.locator("#summary pre")).to_contain_text("KeyError: '`key`'")
    expect(page.locator("#advice")).to_contain_text("`max_bad_records=`")

    page = site.open("/?search=nothing+like+it")
    expect(page.locator("#queue")).to_contain_text("None matches the search.")
    page.set_viewport_size({"width": 390, "height": 300})
    page.mouse.wheel(0, 5000)
    site.server.kill()
    expect(page.locator("#stale")).to_contain_text("stale")
    assert page.evaluate("scrollY") > 100 and is_on_screen(page.locator("#stale"))


def test_the_queue_shows_who_holds_the_slots_and_that_a_cap_holds_a_job(site):
    site.cluster.coordinator("--pool", "etl=1/2")
    site.cluster.start([os.environ["MAYFLOW"], "worker", "--listen", "127.0.0.1:0", "--slots", "4"], "taking tasks")
    flags = ["-D", "mapreduce.job.queuename=etl", "-D"]
    site.submit("hog", ["a\n"] * 2, *flags, "mapreduce.job.user.name=ada")
    page = site.open("/")
    expect(page.locator("#pools tbody td")).to_have_text(["etl", "2", "1", "0", "ada"])
    held = site.submit("held", ["a\n"], *flags, "mapreduce.job.user.name=bob")
    row = page.locator("#queue tr", has_text=held)
    expect(row).to_contain_text("""other jobs of its pool, "etl", hold all the slots that the pool's cap allows""")
    expect(page.locator("#pools tbody td")).to_have_text(["etl", "2", "2", "1", "ada, bob"])
    assert row.locator("td").all_inner_texts()[1:4] == ["bob", "etl", "0"]
    badge = row.locator(".badge").bounding_box()
    assert badge["x"] + badge["width"] <= PHONE["width"]
    site.cluster.processes[-2].send_signal(signal.SIGSTOP)
    for _ in range(2):
        expect(row.locator("td").last).not_to_have_text(row.locator("td").last.inner_text())
