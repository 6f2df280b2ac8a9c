//! The docs say what the code does.

use std::{fs, path::Path};

use mayflow_protocol::settings;
use mayflow_tests::{process::built, sandbox::Sandbox};

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap()
}

/// The fenced blocks of `page` whose info string is `info`.
fn blocks(page: &str, info: &str) -> Vec<String> {
    let page = read(page);
    let blocks: Vec<_> = page
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(info)?.strip_prefix('\n'))
        .map(str::to_owned)
        .collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn the_settings_page_is_the_table() {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let row = |setting: &&settings::Setting| {
        format!(
            "| `{}` | {} | {} | {} |\n",
            setting.name,
            code(setting.old_name.unwrap_or_default()),
            code(setting.default),
            setting.meaning
        )
    };
    let table: String = settings::ALL.iter().map(row).collect();
    assert!(
        read("docs/settings.md").contains(&format!("---|\n{table}\n")),
        "docs/settings.md should have these rows:\n{table}"
    );
}

#[test]
fn the_readme_shows_the_word_count_example() {
    assert!(read("sdk/examples/wordcount.rs").ends_with(&blocks("README.md", "rust")[0]));
}

/// Blocks marked `sh test` run in order, in a folder that holds the licence.
#[test]
fn the_shell_examples_run() {
    for page in ["README.md", "docs/command-line.md"] {
        let sandbox = Sandbox::default();
        sandbox.write("LICENSE", read("LICENSE"));
        let script = blocks(page, "sh test").concat().replace("cargo run --release --", "mayflow");
        sandbox
            .shell(&format!("set -euo pipefail; PATH={}:$PATH\n{script}", built("mayflow").parent().unwrap().display()))
            .ok();
    }
}
