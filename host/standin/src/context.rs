//! Engine contexts: blocks of memory that a communicator keeps by tag and engine.

use oxccl_cpu::Allocation;
use oxccl_shared::Status;
use oxccl_shared::chip::Chip;

use crate::report::broken;
use crate::{EngineKind, Machine, Mistake, RankId, Region, Result, Violation};

/// What a new context holds, since a card does not clear it.
const UNSET: u8 = 0xa5;

impl Machine {
    /// Makes a context, which for a kernel's engine is device memory.
    pub fn create_context(
        &self,
        id: RankId,
        tag: &str,
        engine: EngineKind,
        bytes: usize,
    ) -> Result<Region> {
        if bytes == 0 {
            broken!(BadArgument, "a context has at least one byte");
        }
        let allocation = Allocation::new(bytes).map_err(|error| {
            Mistake::NoResource.report(format_args!("no context of {bytes} bytes: {error}"))
        })?;
        let region = Region::allocated(allocation.into(), bytes);
        region.fill(UNSET);

        let mut state = self.lock();
        state.counts.acquisitions += 1;
        let (rank, key) = (state.rank(id)?, (tag.to_owned(), engine));
        if rank.contexts.contains_key(&key) {
            broken!(BadArgument, "{rank} already has the context {tag:?} for that engine");
        }
        rank.contexts.insert(key, region.clone());
        let device = rank.device;
        if !engine.is_host() {
            state.memory.insert(device, region.clone());
        }
        Ok(region)
    }

    /// The context with that tag and engine.
    pub fn context(&self, id: RankId, tag: &str, engine: EngineKind) -> Result<Region> {
        let found = self.lock().rank(id)?.contexts.get(&(tag.to_owned(), engine)).cloned();
        found.ok_or_else(|| self.missing(tag))
    }

    /// The `length` bytes at `offset` in a context.
    pub fn context_part(
        &self,
        id: RankId,
        tag: &str,
        engine: EngineKind,
        (offset, length): (usize, usize),
    ) -> Result<Region> {
        let region = self.context(id, tag, engine)?;
        let room = region.range().len();
        if offset.saturating_add(length) > room {
            broken!(BadArgument, "{length} bytes at {offset} pass the {room} of context {tag:?}");
        }
        Ok(region.part(offset..offset + length))
    }

    /// Frees a context.
    pub fn destroy_context(&self, id: RankId, tag: &str, engine: EngineKind) -> Result {
        let mut state = self.lock();
        let found = state.rank(id)?.contexts.remove(&(tag.to_owned(), engine));
        state.memory.remove(found.ok_or_else(|| self.missing(tag))?.range().start);
        Ok(())
    }

    fn missing(&self, tag: &str) -> Violation {
        let is_950 = self.card.chip == Chip::Ascend950;
        let report = Mistake::BadArgument
            .report(format_args!("there is no context {tag:?} for that engine"));
        report.with(if is_950 { Status::NotFound } else { Status::Parameter })
    }
}
