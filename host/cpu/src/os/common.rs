//! Memory that some processes of one host share, with no leader to wait for.
//!
//! The first member to come makes the file, and hands it out by an agreed id until all have it.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::{
    FileServer, Generation, Mapping, Query, Server, endpoint, is_listening, memory_file, spawn,
};

/// The start of the file holds each member's state.
const STATE_BYTES: usize = 64 << 10;
const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
const GONE: u8 = 2;

const PATIENCE: Duration = Duration::from_millis(20);

/// So that a process maps a file once, however many members it has.
static MAPPED: Mutex<Vec<(Uuid, Generation, Weak<Mapping>)>> = Mutex::new(Vec::new());

/// One member's share in such memory. It starts as zeros, and is aligned to a page.
#[derive(Debug)]
pub struct CommonMemory {
    mapping: Arc<Mapping>,
    member: usize,
    generation: Generation,
}

/// Whether the file is still to be handed out: some members have it, and some have yet to come.
fn is_wanted(mapping: &Mapping, members: usize) -> bool {
    let has =
        |state| mapping.atomic_bytes()[..members].iter().any(|entry| entry.load(SeqCst) == state);
    has(ABSENT) && has(PRESENT)
}

impl CommonMemory {
    /// Attaches `member`, of at most 65536 `members`, to the memory that `id` names. The first to
    /// come decides its length, and the rest have `timeout` to follow.
    pub fn attach(
        id: Uuid,
        member: usize,
        members: usize,
        bytes: usize,
        timeout: Duration,
    ) -> io::Result<Self> {
        let claim = |mapping: Arc<Mapping>| {
            let state = &mapping.atomic_bytes()[member];
            if state.compare_exchange(ABSENT, PRESENT, SeqCst, SeqCst).is_err() {
                let message = format!("two ranks claim to be rank {member}");
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
            }
            Ok(Self { mapping, member, generation: Generation::current() })
        };
        let mut mapped = MAPPED.lock().unwrap_or_else(PoisonError::into_inner);
        mapped.retain(|(_, generation, mapping)| {
            generation.is_current() && mapping.strong_count() > 0
        });
        let mut known =
            mapped.iter().filter(|entry| entry.0 == id).filter_map(|entry| entry.2.upgrade());
        if let Some(mapping) = known.find(|mapping| is_wanted(mapping, members)) {
            return claim(mapping);
        }

        let (began, mut query) = (Instant::now(), Query::new(id, 0)?);
        let memory = loop {
            match Server::bind_private(id) {
                Ok(server) => {
                    let file = memory_file("oxccl-common", STATE_BYTES + bytes)?;
                    let memory = claim(Arc::new(Mapping::writable(&file)?))?;
                    let (mapping, server) =
                        (Arc::clone(&memory.mapping), FileServer { server, file });
                    spawn("oxccl-common", move || {
                        while is_wanted(&mapping, members) && began.elapsed() < timeout {
                            server.serve(PATIENCE);
                        }
                    })?;
                    break memory;
                }
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => return Err(error),
                Err(_) if began.elapsed() > timeout => return Err(io::ErrorKind::TimedOut.into()),
                Err(_) => {}
            }
            // The last users of this id may not have closed their server yet.
            let mapping = query.poll(PATIENCE)?.map(Mapping::writable).transpose()?;
            if let Some(mapping) = mapping.filter(|mapping| is_wanted(mapping, members)) {
                break claim(Arc::new(mapping))?;
            }
        };
        mapped.push((id, memory.generation, Arc::downgrade(&memory.mapping)));
        Ok(memory)
    }

    /// The memory.
    pub fn bytes(&self) -> *mut [u8] {
        let start = self.mapping.start().wrapping_add(STATE_BYTES);
        std::ptr::slice_from_raw_parts_mut(start, self.mapping.bytes() - STATE_BYTES)
    }

    /// Whether `member` has come.
    pub fn has_come(&self, member: usize) -> bool {
        self.mapping.atomic_bytes()[member].load(SeqCst) != ABSENT
    }

    /// Whether `member` has come and dropped its share.
    pub fn has_left(&self, member: usize) -> bool {
        self.mapping.atomic_bytes()[member].load(SeqCst) == GONE
    }

    /// An id for this process, which other members can give to [`lives`](Self::lives).
    pub fn process() -> io::Result<Uuid> {
        endpoint()
    }

    /// Whether the process with that id still exists.
    pub fn lives(process: Uuid) -> bool {
        is_listening(process)
    }
}

impl Drop for CommonMemory {
    fn drop(&mut self) {
        if self.generation.is_current() {
            self.mapping.atomic_bytes()[self.member].store(GONE, SeqCst);
        }
    }
}
