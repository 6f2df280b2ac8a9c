//! Counts words: `wordcount INPUT... OUTPUT`.

use mayflow::{Combiner, Emitter, MapReduce, Output, Record, Result, Values};

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct WordCount;

impl MapReduce for WordCount {
    const NAME: &'static str = "wordcount";
    type Key = str;
    type Value = u64;

    fn map(&mut self, line: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        line.text()?.split_ascii_whitespace().try_for_each(|word| out.emit(word, &1))
    }

    fn combiner(&self) -> Option<Combiner<Self>> {
        Some(Combiner::fold(|sum, count| Ok(sum + count)))
    }

    fn reduce(&mut self, word: &str, counts: Values<'_, Self>, out: &mut Output) -> Result<()> {
        out.write(word, &counts.sum::<u64>())
    }
}

fn main() -> std::process::ExitCode {
    mayflow::main::<WordCount>()
}
