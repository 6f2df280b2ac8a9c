//! What a file is, whatever its name says; and files that are damaged.

use mayflow_tests::{
    proxy::{Fault, Proxy},
    sandbox::{Sandbox, s3_endpoint},
    text::assert_says,
};

const WRITE: &str = "
import io, os
def write(name, content):
    os.makedirs(os.path.dirname(name) or '.', exist_ok=True)
    open(name, 'wb').write(content)
";

#[test]
fn what_other_tools_pack_is_read_from_disk_and_from_s3() {
    let sandbox = Sandbox::default();
    sandbox.python(&format!(
        "{WRITE}
import bz2, cramjam, gzip, lzma, pyarrow, tarfile, zipfile, zlib
text = lambda name: (name + '\\n').encode() * 5000
for name, pack in {{
    'gzip': gzip.compress, 'bzip2': bz2.compress, 'xz': lzma.compress, 'zlib': zlib.compress,
    'padded': lambda plain: gzip.compress(plain) + bytes(512) + b'\\n', 'lz4': cramjam.lz4.compress,
    'snappy': cramjam.snappy.compress, 'zstd': cramjam.zstd.compress, 'a.br': cramjam.brotli.compress,
    'plain.gz': bytes, 'a.snappy': cramjam.snappy.compress_raw, 'lzma': lambda plain: lzma.compress(plain, lzma.FORMAT_ALONE),
    # One raw block, in a frame that asks for a window of 2 GiB.
    'long': lambda plain: b'\\x28\\xb5\\x2f\\xfd\\x00\\xa8' + (len(plain) * 8 + 1).to_bytes(3, 'little') + plain,
}}.items():
    write('in/' + name, bytes(pack(text(name))))
with zipfile.ZipFile('in/zip', 'w', zipfile.ZIP_DEFLATED) as archive:
    for name in ['folder/zipped', '__MACOSX/._zipped', '.DS_Store', 'folder/Thumbs.db']:
        archive.writestr(name, text('zipped'))
with tarfile.open('in/tar', 'w:xz') as archive:
    archive.add('in/gzip', './' + 'long name ' * 20)
"
    ));
    sandbox.run(&format!("fs put in {}", sandbox.s3("in"))).ok();
    let once = [
        "a.br", "a.snappy", "bzip2", "long", "lz4", "lzma", "padded", "plain.gz", "snappy", "xz", "zipped", "zlib",
        "zstd",
    ];
    let mut expected: Vec<_> = once.iter().map(|word| format!("{word}\t5000")).chain(["gzip\t10000".into()]).collect();
    expected.sort();
    for (output, input) in [("local", "in".to_owned()), ("remote", sandbox.s3("in"))] {
        sandbox.run(&format!("run wordcount -D mapred.max.split.size=3000 {input} {output}")).ok();
        assert_eq!(sandbox.text(output).lines().collect::<Vec<_>>(), expected);
    }
    // Hadoop would cut a small file in two, and `grep` fails on a piece that gives it nothing.
    sandbox.run("streaming -input in/gzip -output counted -mapper 'grep -c gzip' -reducer NONE").ok();
    assert_eq!(sandbox.text("counted"), "5000\t\n");
}

#[test]
fn a_file_of_another_format_is_refused_with_a_step_that_works() {
    let sandbox = Sandbox::default();
    sandbox.python(&format!(
        "{WRITE}
import fastavro, pyarrow as pa, pyarrow.orc, pyarrow.parquet, zipfile
pa.parquet.write_table(pa.table({{'id': [1]}}), 'parquet', compression='brotli')
pa.orc.write_table(pa.table({{'id': [1]}}), 'orc')
with open('avro', 'wb') as file:
    fastavro.writer(file, {{'type': 'record', 'name': 'row', 'fields': [{{'name': 'id', 'type': 'int'}}]}}, [{{'id': 1}}])
write('utf-16', '{{\"id\":1}}\\r\\n'.encode('utf-16'))
write('utf-16be', '{{\"id\":1}}\\r\\n'.encode('utf-16be'))
with zipfile.ZipFile('sheet', 'w') as archive:
    archive.writestr('[Content_Types].xml', '<Types/>')
with zipfile.ZipFile('lzma', 'w', zipfile.ZIP_LZMA) as archive:
    archive.writestr('a', 'a')
"
    ));
    for (file, setting) in [("parquet", "format"), ("avro", "format"), ("utf-16", "encoding"), ("utf-16be", "encoding")]
    {
        sandbox.refuses(&format!("-input {file}"), &[&format!("mayflow.input.{setting} to {file}")]);
        assert_eq!(sandbox.records(&format!("-input {file} -D mayflow.input.{setting}={file}")), [r#"{"id":1}"#]);
    }
    sandbox.refuses("-input avro -inputformat parquet", &["it is Avro, not parquet"]);
    sandbox.refuses("-input lzma -D mayflow.bad.files.max=1", &["Pack it again with deflate"]);
    sandbox.refuses("-input orc", &["it is ORC", "Convert it"]);
    sandbox.refuses("-input sheet -inputformat csv", &["spreadsheet"]);
}

#[test]
fn a_whole_file_is_its_bytes_unless_it_is_asked_to_be_unpacked() {
    let sandbox = Sandbox::default();
    sandbox.shell("printf a > a; printf bc > b; tar czf both.tgz a b; gzip -k b").ok();
    let size = |file: &str| sandbox.read(file).len().to_string();
    for (output, (flags, bytes)) in [
        ("-input b", "2".to_owned()),
        ("-input b.gz", "2".into()),
        ("-input b.gz -D mayflow.input.codec=none", size("b.gz")),
        ("-input both.tgz", size("both.tgz")),
        ("-input both.tgz -D mayflow.input.codec=gzip", "10240".into()),
        // A line end keeps the two apart.
        ("-input both.tgz -D mayflow.input.codec=auto -D mayflow.bad.records.max=1", "4".into()),
    ]
    .into_iter()
    .enumerate()
    {
        sandbox
            .run(&format!("streaming -inputformat wholefile {flags} -mapper 'wc -c' -reducer NONE -output {output}"))
            .ok();
        assert_eq!(sandbox.text(&output.to_string()).trim(), bytes, "{flags}");
    }
}

#[test]
fn a_damaged_file_that_is_set_aside_gives_no_record_at_all() {
    let sandbox = Sandbox::default();
    sandbox.python(&format!(
        "{WRITE}
import gzip, zipfile
cut = gzip.compress(b''.join(b'lost %d\\n' % n for n in range(200_000)))[:-12]
for name in 'abcdefgh':
    write('in/' + name, gzip.compress(b'kept\\n'))
write('in/cut', cut)
with zipfile.ZipFile('in/zip', 'w') as archive:
    archive.writestr('1', cut)
    archive.writestr('2', 'kept')
"
    ));
    sandbox.run("run wordcount in strict").fails_with(&["cut short", "mayflow.bad.files.max"]);
    for (output, setting) in
        [("by-count", "mayflow.bad.files.max=2"), ("by-share", "mapreduce.map.failures.maxpercent=20")]
    {
        let said = sandbox.run(&format!("run wordcount -D {setting} in {output}")).ok();
        assert_says(&said.stderr, &["BAD_FILES=2", "Damaged files: 2"]);
        assert_eq!(sandbox.text(output), "kept\t9\n");
        assert_says(&sandbox.run(&format!("fs cat {output}/_bad_records")).ok().stdout, &["/in/cut\"", "/in/zip/1\""]);
    }
    sandbox.run("run sort --reducers 2 -D mayflow.bad.files.max=2 in sorted").ok();
    assert_eq!(sandbox.text("sorted"), "kept\n".repeat(9));
    // Each map is within the limit, and the job is not.
    sandbox.refuses("-input in -D mayflow.bad.files.max=1", &["2 files are damaged"]);
    sandbox.refuses("-input in -D mapreduce.map.failures.maxpercent=10", &["2 files are damaged"]);
}

#[test]
fn no_part_of_a_damaged_table_file_counts() {
    let sandbox = Sandbox::default();
    sandbox.python(&format!(
        "{WRITE}
import fastavro, pyarrow as pa, pyarrow.parquet
def avro(file, ids):
    fastavro.writer(file, {{'type': 'record', 'name': 'row', 'fields': [{{'name': 'id', 'type': 'int'}}]}}, [{{'id': n}} for n in ids], sync_interval=100)
def parquet(file, ids):
    pa.parquet.write_table(pa.table({{'id': ids}}), file, row_group_size=100)
for format in [avro, parquet]:
    for name, ids in [('good', [1]), ('bad', range(2000))]:
        file = io.BytesIO()
        format(file, ids)
        content = bytearray(file.getvalue())
        if name == 'bad':
            content[len(content) // 2 : len(content) // 2 + 900] = b'\\xff' * 900
        write(f'{{format.__name__}}/{{name}}', content)
"
    ));
    for format in ["avro", "parquet"] {
        let flags = format!("-input {format} -inputformat {format} -D mapred.max.split.size=1000");
        sandbox.refuses(&flags, &["damaged"]);
        assert_eq!(sandbox.records(&format!("{flags} -D mayflow.bad.files.max=1")), [r#"{"id":1}"#]);
    }
}

#[test]
fn a_csv_file_that_stops_in_a_row_is_cut_short() {
    let sandbox = Sandbox::default();
    sandbox.write("in/good", "a,b\n1,2");
    sandbox.write("in/cut", "a,b\n3,4\n5");
    assert_eq!(sandbox.records("-input in -inputformat csv -D mayflow.bad.files.max=1"), [r#"{"a":"1","b":"2"}"#]);
}

#[test]
fn a_file_may_unpack_only_so_far() {
    let sandbox = Sandbox::default();
    sandbox.python(
        "import cramjam, tarfile
member = tarfile.TarInfo('.skipped')
member.size = 2 << 30
zeros = bytes(cramjam.zstd.compress(bytes(64 << 20)))
open('bomb', 'wb').write(bytes(cramjam.zstd.compress(member.tobuf())) + zeros * 32)",
    );
    sandbox.refuses("-input bomb", &["unpacks to more than", "mayflow.input.expansion.max"]);
}

#[test]
fn an_archived_object_is_found_before_the_job_starts_unless_it_is_restored() {
    let mut sandbox = Sandbox::default();
    let input = sandbox.s3("in");
    sandbox.write(&format!("{input}/cold"), "a\n");
    let proxy = Proxy::start(&s3_endpoint());
    sandbox.env.insert("MAYFLOW_S3_ENDPOINT", proxy.endpoint());
    let listed_or = |other: Fault| {
        move |request: &str| match request {
            _ if request.contains("list-type") => Fault::ListArchived,
            _ if request.contains("/in/cold") => other,
            _ => Fault::None,
        }
    };
    proxy.set(listed_or(Fault::Archived));
    sandbox.refuses(&format!("-input {input} -dry-run"), &["/in/cold", "Glacier", "Restore it"]);
    proxy.set(listed_or(Fault::None));
    assert_eq!(sandbox.records(&format!("-input {input}")), ["a"]);
}
