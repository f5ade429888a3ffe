//! Engine contexts: blocks that a communicator keeps by tag and engine.

#![allow(unsafe_code)]

use oxccl_cpu::Allocation;
use oxccl_shared::Status;

use crate::report::broken;
use crate::{Engine, Machine, RankId, Report, Result, Rule};

/// What a new context holds, since a card does not clear it.
const UNSET: u8 = 0xa5;

impl Machine {
    /// Makes a context, which for a kernel's engine is device memory.
    pub fn create_context(
        &self,
        id: RankId,
        tag: &str,
        engine: Engine,
        bytes: usize,
    ) -> Result<*mut u8> {
        if bytes == 0 {
            broken!(BadArgument, "a context has at least one byte");
        }
        let block = Allocation::new(bytes).map_err(|error| {
            Rule::NoResource.report(format_args!("no context of {bytes} bytes: {error}"))
        })?;
        let start = block.start();
        // SAFETY: the block is new, and that long.
        unsafe { start.write_bytes(UNSET, bytes) };

        let mut state = self.lock();
        state.counts.acquisitions += 1;
        let (rank, key) = (state.rank(id)?, (tag.to_owned(), engine));
        if rank.contexts.contains_key(&key) {
            broken!(BadArgument, "{rank} already has the context {tag:?} for that engine");
        }
        rank.contexts.insert(key, (block, bytes));
        let (device, address) = (rank.device, start.expose_provenance());
        if !engine.is_host() {
            // SAFETY: whatever drops the block removes it first.
            unsafe { state.memory.insert(device, address..address + bytes) };
        }
        Ok(start)
    }

    /// A context. To miss one is how callers learn to make it, so that has a status and no report.
    pub fn context(
        &self,
        id: RankId,
        tag: &str,
        engine: Engine,
    ) -> Result<std::result::Result<*mut [u8], Status>> {
        let mut state = self.lock();
        let found = state.rank(id)?.contexts.get(&(tag.to_owned(), engine));
        let whole = |(block, bytes): &(Allocation, _)| {
            std::ptr::slice_from_raw_parts_mut(block.start(), *bytes)
        };
        Ok(found.map(whole).ok_or(self.missing(tag).status))
    }

    /// Copies `bytes` into a context, at `offset`.
    ///
    /// # Safety
    ///
    /// If they fit, they are valid for reads.
    pub unsafe fn fill_context(
        &self,
        id: RankId,
        tag: &str,
        engine: Engine,
        bytes: *const [u8],
        offset: usize,
    ) -> Result {
        let mut state = self.lock();
        let found = state.rank(id)?.contexts.get(&(tag.to_owned(), engine));
        let (block, room) = found.ok_or_else(|| self.missing(tag))?;
        if offset.saturating_add(bytes.len()) > *room {
            let length = bytes.len();
            broken!(BadArgument, "{length} bytes at {offset} pass the {room} of context {tag:?}");
        }
        // SAFETY: the range is within the block, and the rest is the caller's promise.
        unsafe { block.start().add(offset).copy_from(bytes.cast(), bytes.len()) };
        Ok(())
    }

    /// Frees a context.
    pub fn destroy_context(&self, id: RankId, tag: &str, engine: Engine) -> Result {
        let mut state = self.lock();
        let found = state.rank(id)?.contexts.remove(&(tag.to_owned(), engine));
        let (block, _) = found.ok_or_else(|| self.missing(tag))?;
        state.memory.remove(block.start().addr());
        Ok(())
    }

    fn missing(&self, tag: &str) -> Report {
        let is_950 = self.card.chip == oxccl_shared::chip::Chip::Ascend950;
        let report =
            Rule::BadArgument.report(format_args!("there is no context {tag:?} for that engine"));
        report.with(if is_950 { Status::NotFound } else { Status::Parameter })
    }
}
