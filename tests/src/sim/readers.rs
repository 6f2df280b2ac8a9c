//! Readers of the tables that jobs write in place. Each must get one version of its table, however it meets a commit.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use mayflow_io::fs::FileSystem;
use mayflow_protocol::{ErrorKind, Location, Result, output::LOCK_FILE};
use mayflow_tables::{Finder, Snapshot, Source};

use super::{clients::Plan, scenario::Simulation, world::State};

/// What a reader asks for below a table, and how the names that it should get start.
const INPUTS: [(&str, &str); 4] = [("", ""), ("/p=0", "p=0/"), ("/p=8", "p=8/"), ("/p=*/*", "p=")];

impl Simulation {
    /// Reads each table whenever a job has it locked. It never ends.
    pub(super) async fn read_tables(&self, plans: &[Plan]) {
        // A job whose files are denied or damaged may end by naming files that it could not delete.
        let is_sound =
            |table: &&Location| plans.iter().all(|plan| plan.spec.output != **table || plan.trouble.is_none());
        let tables = plans.iter().filter(|plan| plan.spec.is_in_place()).map(|plan| &plan.spec.output);
        let tables: BTreeSet<_> = tables.filter(is_sound).collect();
        join_all(tables.into_iter().map(|table| self.keep_reading(table))).await;
        std::future::pending().await
    }

    async fn keep_reading(&self, table: &Location) {
        let lock = table.join(LOCK_FILE);
        loop {
            self.world.sleep(1..100).await;
            if !self.world.state().files.contains_key(&lock) && self.world.draw(0..50) > 0 {
                continue;
            }
            let (part, prefix) = self.world.choose(&INPUTS);
            let location = Location::on_s3(&format!("{table}{part}")["s3://".len()..]).unwrap();
            let source = [Source::plain(location)];
            let process = self.process("reader");
            let fs: Arc<dyn FileSystem> = Arc::new(process.fs());
            let finder = Finder { fs: &fs, decode: mayflow_formats::input::decode, opens_logs: true };
            let first_version = self.world.state().versions_of(table).len() - 1;
            if let Some(snapshots) = process.run(finder.snapshots(&source)).await {
                self.world.state().judge_read(table, prefix, first_version, snapshots);
            }
        }
    }
}

impl State {
    fn judge_read(&mut self, table: &Location, prefix: &str, first_version: usize, read: Result<Vec<Snapshot>>) {
        let read: BTreeSet<_> = match read {
            Ok(snapshots) => snapshots.into_iter().flat_map(|it| it.files).map(|file| file.location).collect(),
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeSet::new(),
            // A table with no marker cannot be told from an output that is being created.
            Err(error) if error.kind() == ErrorKind::Unavailable || error.to_string().contains("being committed") => {
                return;
            }
            Err(error) => panic!("cannot read {table}/{prefix}: {error}"),
        };
        let is_named = |file: &&Location| file.below(table).is_some_and(|name| name.starts_with(prefix));
        let versions = self.versions_of(table);
        let is_a_version = versions[first_version..].iter().any(|version| version.iter().filter(is_named).eq(&read));
        assert!(is_a_version, "{table}/{prefix} read as {read:?}, and its versions are {versions:?}");
        let is_locked = self.files.contains_key(&table.join(LOCK_FILE));
        self.count(if is_locked { "tables read during a commit" } else { "tables read" });
    }
}
