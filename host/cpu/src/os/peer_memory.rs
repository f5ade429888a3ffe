//! Other processes' library memory, as this one has it mapped.
//!
//! A memory file lives for as long as anyone maps it, and a rank that makes no call never learns
//! that its peer has died. So the control thread looks for dead owners, and puts zeros in place of
//! their memory.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use uuid::Uuid;

use super::mapping::Mapping;
use super::process::between_forks;
use super::socket::is_listening;

/// How often the control thread looks.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The mappings whose owners were alive at the last look.
static MAPPED: Mutex<Vec<(Arc<Owner>, Weak<Mapping>)>> = Mutex::new(Vec::new());

/// A process whose memory one rank maps.
#[derive(Debug)]
pub(crate) struct Owner {
    endpoint: Uuid,
    has_died: AtomicBool,
}

impl Owner {
    pub fn new(endpoint: Uuid) -> Arc<Self> {
        Arc::new(Self { endpoint, has_died: AtomicBool::new(false) })
    }

    /// Maps one of its files, read-only.
    pub fn map(self: &Arc<Self>, file: impl AsFd) -> io::Result<Arc<Mapping>> {
        let mapping = Arc::new(Mapping::read_only(file)?);
        with_mapped(|all| all.push((Arc::clone(self), Arc::downgrade(&mapping))));
        Ok(mapping)
    }

    /// Whether reads of its memory may have given zeros. They come before an acquire fence, and
    /// this after it.
    pub fn has_died(&self) -> bool {
        self.has_died.load(Relaxed)
    }
}

fn with_mapped<T>(action: impl FnOnce(&mut Vec<(Arc<Owner>, Weak<Mapping>)>) -> T) -> T {
    between_forks(|| action(&mut MAPPED.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// Lets go of the memory of every owner that has died.
pub(super) fn sweep() {
    let mut all = with_mapped(std::mem::take);
    all.retain(|(_, mapping)| mapping.strong_count() > 0);
    all.sort_unstable_by_key(|(owner, _)| owner.endpoint);
    for mappings in all.chunk_by(|a, b| a.0.endpoint == b.0.endpoint) {
        if !is_listening(mappings[0].0.endpoint) {
            for (owner, mapping) in mappings {
                owner.has_died.store(true, SeqCst);
                mapping.upgrade().inspect(|mapping| mapping.replace_with_zeros());
            }
        } else {
            with_mapped(|living| living.extend_from_slice(mappings));
        }
    }
}
