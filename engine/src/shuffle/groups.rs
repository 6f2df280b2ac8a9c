//! Counting a reduce's groups, and remembering the largest.

use mayflow_protocol::abridge;

const HOT_KEYS: usize = 3;
const HOT_KEY_BYTES: usize = 100;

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
            self.hot.insert(place, (abridge(&String::from_utf8_lossy(&key()?), HOT_KEY_BYTES), values));
            self.hot.truncate(HOT_KEYS);
        }
        Ok(())
    }
}
