//! What the runtime needs of Linux.

mod arena;
mod cache;
mod cgroup;
mod common;
pub(crate) mod connection;
mod credentials;
mod descriptor;
mod fork;
pub(crate) mod futex;
mod inquiry;
mod mapping;
#[cfg(test)]
pub(crate) mod mutation;
mod peer_memory;
mod poller;
mod process;
mod socket;
pub(crate) mod standard_streams;
mod zero_copy;

pub use arena::Allocation;
pub(crate) use arena::ArenaOffset;
pub(crate) use arena::locate;
pub use cache::cache_bytes;
pub(crate) use cache::core_cache_bytes;
pub(crate) use cgroup::{Quota, cpu_quotas, quota_share};
pub use common::CommonMemory;
pub(crate) use credentials::is_from_own_user;
pub(crate) use descriptor::{Descriptor, take_over};
pub(crate) use inquiry::answer_inquiries_with;
pub use inquiry::flight_records;
pub(crate) use mapping::{Mapping, check_file_size, memory_file};
pub(crate) use peer_memory::PeerArenas;
pub(crate) use poller::{EVERY_CHANGE, Poller};
pub use process::{Generation, on_exit};
pub(crate) use process::{between_forks, endpoint, spawn};
pub(crate) use socket::{FileServer, Query, Server, is_listening};
pub(crate) use zero_copy::Exposure;
