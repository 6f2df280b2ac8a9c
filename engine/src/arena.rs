//! Large blocks of memory, which one task leaves for the next: touching fresh pages costs as much as sorting.

use std::sync::Mutex;

use mayflow_protocol::{Error, Result, lock};
use memmap2::MmapMut;

#[derive(Default)]
pub(crate) struct ArenaPool(Mutex<Vec<MmapMut>>);

impl ArenaPool {
    /// Memory is taken from the system only as it is used, in huge pages where those are offered.
    pub(crate) fn take(&self, bytes: usize) -> Result<MmapMut> {
        if let Some(arena) = lock(&self.0).pop().filter(|arena| arena.len() == bytes) {
            return Ok(arena);
        }
        let arena = MmapMut::map_anon(bytes)
            .map_err(|error| Error::io(format_args!("reserve {bytes} bytes of memory"), &error))?;
        #[cfg(target_os = "linux")]
        if let Err(error) = arena.advise(memmap2::Advice::HugePage) {
            tracing::debug!(%error, "no huge pages");
        }
        Ok(arena)
    }

    pub(crate) fn give_back(&self, arena: MmapMut) {
        lock(&self.0).push(arena);
    }

    /// Frees an arena, for a task that needs the memory for something else.
    pub(crate) fn release_one(&self) {
        lock(&self.0).pop();
    }
}
