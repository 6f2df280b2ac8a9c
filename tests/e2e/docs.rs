//! The docs say what the code does.

use std::fs;

use mayflow_formats::input::{BUILT_IN, Splitting};
use mayflow_protocol::settings;
use mayflow_tests::{
    http::{Site, TOKEN},
    process::{Said, built},
    sandbox::{Sandbox, project},
};

fn read(name: &str) -> String {
    fs::read_to_string(project(name)).unwrap()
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
    let code = |text: &str| match text {
        "" => String::new(),
        "\t" => "tab".to_owned(),
        _ => format!("`{text}`"),
    };
    let row = |setting: &&settings::Definition| {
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
fn the_inputs_page_says_what_each_input_format_declares() {
    let page = read("docs/inputs.md");
    let between = |start: &str, end: &str| page.split_once(start).unwrap().1.split_once(end).unwrap().0;
    for format in BUILT_IN {
        let name = format!("`{}`", format.name);
        let row = between(&format!("\n| {name} |"), "\n");
        assert_eq!(row.ends_with("| Never |"), format.splitting == Splitting::Never, "{name}");
        assert_eq!(between("turns the rows of", "into").contains(&name), format.gives_rows, "{name}");
        assert_eq!(between("serde type. With", "`mayflow").contains(&name), format.takes_projection, "{name}");
    }
}

#[test]
fn the_readme_shows_the_word_count_example() {
    assert!(read("sdk/examples/wordcount.rs").ends_with(&blocks("README.md", "rust")[0]));
}

#[test]
fn the_sdk_page_shows_lines_of_a_doc_test() {
    let tested = read("sdk/src/testing.rs").replace("//! ", "");
    assert!(tested.contains(&blocks("docs/sdk.md", "rust")[0]));
}

/// Blocks marked `sh test` run in order, in a folder that holds the licence.
fn run_shell_examples(sandbox: &Sandbox, page: &str) {
    sandbox.write("LICENSE", read("LICENSE"));
    let script = blocks(page, "sh test").concat().replace("cargo run --release --", "mayflow");
    sandbox
        .shell(&format!("set -euo pipefail; PATH={}:$PATH\n{script}", built("mayflow").parent().unwrap().display()))
        .ok();
}

#[test]
fn the_shell_examples_run() {
    // A reader works through the pages in one folder, so no two may write the same output.
    let sandbox = Sandbox::default();
    run_shell_examples(&sandbox, "README.md");
    for page in ["diagnosis", "hadoop", "inputs", "outputs", "scheduling", "security"] {
        run_shell_examples(&sandbox, &format!("docs/{page}.md"));
    }
}

#[test]
fn the_examples_of_the_command_line_and_the_api_run() {
    let mut sandbox = Sandbox::default();
    sandbox.env.insert("MAYFLOW_API_TOKEN", TOKEN.into());
    let server = sandbox.start(&["ui", "--listen", "127.0.0.1:0"]);
    sandbox.env.extend([("API", format!("{}/api/v1", Site::of(&server).0)), ("no_proxy", "*".into())]);
    run_shell_examples(&sandbox, "docs/command-line.md");
    assert_eq!(
        Said::by(&mut sandbox.command("python3", &["-c", &blocks("docs/command-line.md", "python")[0]])).ok().stdout,
        "SUCCEEDED\n"
    );
}
