//! Other processes' library memory, as this one has it mapped.
//!
//! A memory file lives for as long as anyone maps it, and a rank that makes no call never learns
//! that its peer has died. So the control thread looks for dead owners, and puts zeros in place of
//! their memory.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use uuid::Uuid;

use super::arena::MAX_ARENAS;
use super::{ArenaOffset, Mapping, Query, between_forks, is_listening};

/// How often the control thread looks for owners that have died.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The mappings whose owners were alive at the last look.
static MAPPED: Mutex<Vec<(Arc<Owner>, Weak<Mapping>)>> = Mutex::new(Vec::new());

/// A process whose memory one rank maps.
#[derive(Debug)]
struct Owner {
    endpoint: Uuid,
    has_died: AtomicBool,
}

#[derive(Debug)]
enum PeerArena {
    Requested(Query),
    Mapped(Arc<Mapping>),
}

/// The arenas of one peer, each mapped read-only the first time that it is needed.
#[derive(Debug)]
pub(crate) struct PeerArenas {
    owner: Arc<Owner>,
    arenas: [Option<PeerArena>; MAX_ARENAS],
}

impl PeerArenas {
    /// Those of the process `endpoint`.
    pub fn new(endpoint: Uuid) -> Box<Self> {
        let owner = Arc::new(Owner { endpoint, has_died: false.into() });
        Box::new(Self { owner, arenas: Default::default() })
    }

    /// Where `at` is mapped, or `None` until the peer's control thread has sent its arena.
    pub fn address(&mut self, at: ArenaOffset) -> io::Result<Option<*mut u8>> {
        let arena = &mut self.arenas[at.arena as usize];
        loop {
            *arena = Some(match arena {
                Some(PeerArena::Mapped(mapping)) => {
                    return Ok(Some(mapping.start().wrapping_add(at.offset)));
                }
                Some(PeerArena::Requested(query)) => {
                    let Some(file) = query.poll(Duration::ZERO)? else { return Ok(None) };
                    let mapping = Arc::new(Mapping::read_only(file)?);
                    let entry = (Arc::clone(&self.owner), Arc::downgrade(&mapping));
                    between_forks(&MAPPED, |all| all.push(entry));
                    PeerArena::Mapped(mapping)
                }
                None => PeerArena::Requested(Query::new(self.owner.endpoint, at.arena)?),
            });
        }
    }

    /// Whether the peer has died, so that reads of its memory may have given zeros. An acquire
    /// fence must come between those reads and this.
    pub fn has_died(&self) -> bool {
        self.owner.has_died.load(Relaxed)
    }
}

/// Lets go of the memory of every owner that has died.
pub(super) fn sweep() {
    let mut all = between_forks(&MAPPED, std::mem::take);
    all.retain(|(_, mapping)| mapping.strong_count() > 0);
    all.sort_unstable_by_key(|(owner, _)| owner.endpoint);
    for mappings in all.chunk_by(|a, b| a.0.endpoint == b.0.endpoint) {
        if !is_listening(mappings[0].0.endpoint) {
            for (owner, mapping) in mappings {
                owner.has_died.store(true, SeqCst);
                mapping.upgrade().inspect(|mapping| mapping.replace_with_zeros());
            }
        } else {
            between_forks(&MAPPED, |living| living.extend_from_slice(mappings));
        }
    }
}
