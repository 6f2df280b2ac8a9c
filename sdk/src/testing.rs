//! Unit-testing a job: in memory, on the calling thread, through the same engine as a real run.
//!
//! ```
//! use mayflow::{Emitter, MapReduce, Record, Result, testing::TestJob};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct ByLength;
//!
//! impl MapReduce for ByLength {
//!     const NAME: &'static str = "by-length";
//!     type Key = usize;
//!     type Value = str;
//!
//!     fn map(&mut self, line: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
//!         out.emit(line.bytes().len(), line.text()?)
//!     }
//! }
//!
//! let run = TestJob::new(ByLength).input("words.txt", "three\none\n").run()?;
//! assert_eq!(run.lines(), ["3\tone", "5\tthree"]);
//! # Ok::<(), mayflow::Error>(())
//! ```

pub use mayflow_client::{TestJob, TestRun};
