//! Cuts clicks into sessions by secondary sort: `sessionize [--param gap_seconds=1800] INPUT... OUTPUT`.
//!
//! Lines are `user<TAB>seconds`, in any order. Each session is written as `user<TAB>start<TAB>end<TAB>clicks`.

use mayflow::{Emitter, MapReduce, Output, Record, Result, Values};

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(default)]
struct Sessionize {
    /// A longer pause starts a new session.
    gap_seconds: u64,
}

impl Default for Sessionize {
    fn default() -> Self {
        Self { gap_seconds: 1800 }
    }
}

impl MapReduce for Sessionize {
    const NAME: &'static str = "sessionize";
    // One call to `reduce` for each user, with the clicks in order of time.
    const GROUP_FIELDS: Option<usize> = Some(1);
    type Key = (String, u64);
    type Value = ();

    fn map(&mut self, click: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        let (user, time) = click.text()?.split_once('\t').ok_or("it has no tab")?;
        out.emit((user, time.parse::<u64>()?), &())
    }

    fn reduce(&mut self, (user, first): &(String, u64), mut clicks: Values<'_, Self>, out: &mut Output) -> Result<()> {
        let mut start = *first;
        let mut end = *first;
        let mut count = 0u64;
        while let Some((&(_, time), ())) = clicks.next_entry() {
            if time - end > self.gap_seconds {
                out.write(user, &(start, end, count))?;
                start = time;
                count = 0;
            }
            end = time;
            count += 1;
        }
        out.write(user, &(start, end, count))
    }
}

fn main() -> std::process::ExitCode {
    mayflow::main::<Sessionize>()
}
