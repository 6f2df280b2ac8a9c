//! Counting a reduce's groups, and finding the largest: there, and in a map, for when that reduce never ends.

use mayflow_protocol::{Result, abridge};

use super::sort_buffer::Run;

const HOT_KEYS: usize = 3;
const HOT_KEY_BYTES: usize = 100;
const FEWEST_HOT_RECORDS: usize = 8;

/// Gives what an encoded key shares with the others of its group, and that group's text.
pub(crate) type NameGroup = Box<dyn Fn(&[u8]) -> Result<(Vec<u8>, Vec<u8>)>>;

#[derive(Default)]
pub(crate) struct Groups {
    pub(super) count: u64,
    /// The largest first.
    pub(super) hot: Vec<(String, u64)>,
}

impl Groups {
    /// For code that finds the largest itself.
    pub(crate) fn counted(count: u64) -> Self {
        Self { count, hot: Vec::new() }
    }

    /// Counts a group of `values`. Its key's text is asked for only if it is among the largest.
    #[inline]
    pub(crate) fn add(&mut self, values: u64, key: impl FnOnce() -> crate::Result<Vec<u8>>) -> crate::Result<()> {
        self.count += 1;
        if values > self.hot.get(HOT_KEYS - 1).map_or(1, |(_, fewest)| *fewest) {
            let place = self.hot.partition_point(|(_, more)| *more >= values);
            self.hot.insert(place, (shown(&key()?), values));
            self.hot.truncate(HOT_KEYS);
        }
        Ok(())
    }
}

/// The groups that have had most of the largest partition in one of a map's spills.
pub(super) struct MapHotKeys {
    name_group: NameGroup,
    pub(super) hot: Vec<(String, u64)>,
}

impl MapHotKeys {
    pub(super) fn new(name_group: NameGroup) -> Self {
        Self { name_group, hot: Vec::new() }
    }

    /// Such a group is at the middle of the sorted `run`, so two binary searches measure it.
    pub(super) fn look_at(&mut self, run: &Run<'_>) {
        if run.len() < FEWEST_HOT_RECORDS {
            return;
        }
        // A key that cannot be read is its reduce's to report.
        let Ok((group, text)) = (self.name_group)(run.middle_key()) else { return };
        let records = run.count_around_middle(|key| (self.name_group)(key).is_ok_and(|(other, _)| other == group));
        if records * 2 <= run.len() {
            return;
        }
        let text = shown(&text);
        match self.hot.iter().position(|(known, _)| *known == text) {
            Some(at) => self.hot[at].1 += records as u64,
            None if self.hot.len() < HOT_KEYS => self.hot.push((text, records as u64)),
            None => {}
        }
    }
}

fn shown(key: &[u8]) -> String {
    abridge(&String::from_utf8_lossy(key), HOT_KEY_BYTES)
}
