//! A stand-in for an Ascend chip: HCOMM's threads, channels and notifies, and an AICPU that runs
//! real kernel binaries. It is stricter than the hardware, and says which rule a kernel broke.
//!
//! A process has one [`Machine`], which holds all its ranks under one lock. A primitive is checked
//! (`admit`, `ring`) and queued (`kernel`, `stream`). One thread runs the queues late, in a seeded
//! order (`run`), and watches for waits that cannot end (`watch`). The staging buffers, the channels'
//! notifies and the first failure are in shared memory (`control`), so ranks may be threads or
//! processes.

mod admit;
mod assumption;
mod binary;
mod card;
mod channels;
mod context;
mod control;
mod graph;
mod kernel;
mod machine;
mod memory;
mod rank;
mod report;
mod resources;
mod ring;
mod run;
mod running;
mod stream;
mod task;
mod watch;

pub use assumption::Assumption;
pub use binary::{Function, load_kernels, needed_symbols};
pub use card::{Card, lacks};
pub use channels::ChannelRequest;
pub use graph::{DevicePosition, Graph, Layer, Topo};
pub use machine::{Machine, NewRank, RankId, Tallies};
pub use memory::Region;
pub use report::{Mistake, Result, Violation};
pub use resources::EngineKind;
pub use stream::{StreamId, StreamTask};
pub use task::{Amount, Primitive, Way};
