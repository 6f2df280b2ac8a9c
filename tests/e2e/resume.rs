//! A killed embedded job, run again.

use mayflow_tests::{
    process::{Signal, until},
    sandbox::Sandbox,
};

/// Notes each line that it gets, and waits at the last while there is no gate.
const MAPPER: &str = r#"read -r line; echo "$line" >>"$ROOT/seen"; while [ "$line" = c ] && [ ! -e "$ROOT/gate" ]; do sleep 0.1; done; echo "$line$SUFFIX""#;

fn seen(sandbox: &Sandbox) -> String {
    String::from_utf8(sandbox.read("seen")).unwrap().replace('\n', "")
}

/// Kills the job in its third map, lets `change` work, and runs the job again.
fn kill_and_rerun(signal: Signal, flags: &str, change: impl FnOnce(&mut Sandbox)) -> Sandbox {
    let mut sandbox = Sandbox::default();
    sandbox.env.insert("ROOT", sandbox.path("").display().to_string());
    ["a", "b", "c"].iter().for_each(|name| sandbox.write(&format!("in/{name}"), format!("{name}\n")));
    sandbox.write("map.sh", MAPPER);
    sandbox.write("seen", "");
    let line = format!("streaming --slots 1 -files map.sh -mapper map.sh -input in -output out {flags}");
    let args: Vec<_> = line.split_whitespace().collect();
    let mut first = sandbox.start(&args);
    until("the third map", || seen(&sandbox) == "abc");
    first.signal(signal);
    first.wait();
    sandbox.write("seen", "");
    change(&mut sandbox);
    sandbox.write("gate", "");
    sandbox.mayflow(&args).ok();
    sandbox
}

#[test]
fn its_finished_maps_do_not_run_again() {
    for (signal, flags) in [
        (Signal::KILL, ""),
        (Signal::INT, "-numReduceTasks 2"),
        (Signal::KILL, "-reducer NONE"),
        (Signal::TERM, "-reducer NONE --mode overwrite"),
    ] {
        let sandbox = kill_and_rerun(signal, flags, |sandbox| _ = sandbox.env.insert("SSH_TTY", "another".into()));
        let mut lines: Vec<_> = sandbox.text("out").lines().map(str::to_owned).collect();
        lines.sort();
        assert_eq!((seen(&sandbox).as_str(), lines.concat().as_str()), ("c", "a\tb\tc\t"), "{flags}");
        assert_eq!(sandbox.list("store/finished-maps"), [""; 0]);
    }
}

#[test]
fn any_change_starts_it_afresh() {
    let changes: [fn(&mut Sandbox); 3] = [
        |sandbox| _ = sandbox.env.insert("SUFFIX", "!".into()),
        |sandbox| sandbox.write("map.sh", format!("{MAPPER} # edited")),
        |sandbox| sandbox.write("in/a", "a\n"),
    ];
    for change in changes {
        assert_eq!(seen(&kill_and_rerun(Signal::KILL, "", change)), "abc");
    }
    let afresh = kill_and_rerun(Signal::KILL, "-D mayflow.resume=false", |_| {});
    assert_eq!((seen(&afresh).as_str(), afresh.list("store/finished-maps").len()), ("abc", 0));
}

#[test]
fn a_kept_map_that_is_damaged_runs_again() {
    for damage in ["truncate -s 3", "shred -x -n 1"] {
        let damage =
            |sandbox: &mut Sandbox| _ = sandbox.shell(&format!("{damage} store/finished-maps/*/*_m_000000_0")).ok();
        let sandbox = kill_and_rerun(Signal::KILL, "", damage);
        assert_eq!((seen(&sandbox).contains('a'), sandbox.text("out").as_str()), (true, "a\t\nb\t\nc\t\n"));
    }
}
