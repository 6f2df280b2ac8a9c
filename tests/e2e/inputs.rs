//! Which files a job reads, and how they are cut, locally and on S3.

use futures::{StreamExt, TryStreamExt};
use mayflow_io::fs::FileSystem;
use mayflow_tests::{sandbox::Sandbox, text::sorted_lines};

/// Sorts `inputs`, and returns the lines.
fn read(sandbox: &Sandbox, inputs: &[&str]) -> String {
    let output = format!("out-{}", fastrand::u64(..));
    sandbox.mayflow(&[&["run", "sort"], inputs, &[&output]].concat()).ok();
    sandbox.text(&output)
}

fn globs_pick_the_right_files(sandbox: &Sandbox, root: &str) {
    let names = [
        "logs/01/a.log",
        "logs/01/b.txt",
        "logs/02/deep/c.log",
        "logs/a b%20+é[1]",
        "logs/_SUCCESS",
        "logs/.git/x",
        "logs/_tmp/y.log",
        "logs-old/z.log",
    ];
    for (name, letter) in names.into_iter().zip("abcdwxyz".chars()) {
        sandbox.write(&format!("{root}/{name}"), format!("{letter}\n"));
    }
    for (input, expected) in [
        ("logs", "abcd"),
        ("logs/", "abcd"),
        ("logs/*", "abcd"),
        ("logs/0?", "abc"),
        ("logs/*/*.log", "a"),
        ("logs/**/*.log", "ac"),
        ("logs/0[2-9]", "c"),
        ("{logs/01,logs-old}/*.log", "az"),
        ("logs/a b%20+é[1]", "d"),
        ("logs/_tmp", "y"),
    ] {
        assert_eq!(read(sandbox, &[&format!("{root}/{input}")]).replace('\n', ""), expected, "{input}");
    }
}

#[test]
fn local_globs() {
    globs_pick_the_right_files(&Sandbox::default(), "_data");
}

#[test]
fn s3_globs_and_folder_markers() {
    let sandbox = Sandbox::default();
    let root = sandbox.s3("_data");
    sandbox.curl("PUT", &format!("/{}/logs/01/", sandbox.locate(&root).as_s3().unwrap().1));
    globs_pick_the_right_files(&sandbox, &root);
}

#[test]
fn every_line_is_read_once_at_any_split_size() {
    let sandbox = Sandbox::default();
    for input in ["in".to_owned(), sandbox.s3("in")] {
        sandbox.write(&input, "\u{feff}one\r\ntwo\r\n\r\nthree\rfour");
        for size in [1, 2, 3, 7] {
            assert_eq!(
                read(&sandbox, &[&format!("-Dmapred.max.split.size={size}"), &input]),
                "\nfour\none\nthree\ntwo\n"
            );
        }
    }
}

#[test]
fn a_line_longer_than_splits_and_buffers_is_whole_or_refused() {
    let sandbox = Sandbox::default();
    let text = format!("a\n{}\nc\n", "b".repeat(6 << 20));
    for input in ["in".to_owned(), sandbox.s3("in")] {
        sandbox.write(&input, text.clone());
        assert!(read(&sandbox, &["-Dio.sort.mb=1", &input]) == text);
        sandbox.mayflow(&["run", "sort", "-Dmayflow.record.max.bytes=1000000", &input, "out"]).fails_with(&[
            "/in",
            "offset 2",
            "mayflow.record.max.bytes",
        ]);
    }
}

#[test]
fn empty_input_gives_empty_parts() {
    let sandbox = Sandbox::default();
    std::fs::create_dir(sandbox.path("nothing")).unwrap();
    assert_eq!(read(&sandbox, &["nothing"]), "");
    for root in ["data".to_owned(), sandbox.s3("data")] {
        sandbox.write(&format!("{root}/in/empty"), "");
        sandbox.write(&format!("{root}/in/one"), " ");
        sandbox.mayflow(&["run", "wordcount", "--reducers=2", &format!("{root}/in"), &format!("{root}/out")]).ok();
        assert!(sandbox.parts(&format!("{root}/out")).into_values().eq([b"", b""]));
    }
}

#[test]
fn more_files_than_a_listing_page_share_a_few_splits() {
    let sandbox = Sandbox::default();
    let folder = sandbox.locate(&sandbox.s3("in"));
    let lines = (0..1100).map(|number| format!("{number}\n"));
    let puts = futures::stream::iter(lines.clone())
        .map(async |line| sandbox.storage.put(&folder.join(line.trim()), line.clone().into()).await);
    sandbox.runtime.block_on(puts.buffer_unordered(8).try_collect::<()>()).unwrap();
    let said = sandbox.mayflow(&["run", "sort", folder.as_str(), "out"]).ok();
    assert_eq!(sandbox.text("out"), sorted_lines(&lines.collect::<String>()));
    assert!(said.stderr.contains("TOTAL_LAUNCHED_MAPS=2\n"), "{}", said.stderr);
}
