//! The Ascend platform: it runs a call on an NPU by launching oxccl's kernel on the AICPU, or says
//! why the vendor's operator should run it.
//!
//! It knows HCOMM and ACL only by their C symbols, and a communicator only as their handle. So the
//! same code serves a card and the stand-in. It has run only on the stand-in.

mod abi;
mod aicpu;
mod alone;
mod channels;
mod communicator;
mod device;
mod fallback;
mod group;
mod hcomm;
mod install;
mod log;
mod platform;
mod registry;
mod resources;
mod streams;
mod survey;
mod vendor;
mod wiring;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use abi::Handle;
pub use fallback::Reason;
pub use group::{end_group, start_group};
pub use install::Install;
pub use log::Decoder;
use oxccl_shared::Status;
use oxccl_shared::chip::Network;
pub use platform::Platform;
pub use streams::STREAM_TASKS;
pub use survey::{Survey, survey};

use oxccl_plan::raw::Call;
use oxccl_plan::select;

/// What went wrong.
#[derive(Clone, Debug)]
pub struct Failure {
    /// An `HcclResult`.
    pub status: u32,
    /// For people.
    pub message: String,
}

type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    fn new(status: Status, message: impl fmt::Display) -> Self {
        Self { status: status as u32, message: message.to_string() }
    }

    fn missing(function: &'static str) -> Self {
        Self::new(Status::NotSupported, Reason::Missing(function))
    }
}

impl From<oxccl_plan::Error> for Failure {
    fn from(error: oxccl_plan::Error) -> Self {
        Self::new(error.status(), error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// What the user asks of all communicators. All ranks must ask the same.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The `HcclOpExpansionMode`, unless HCOMM can tell a communicator's own.
    pub mode: Option<u32>,
    /// Whether the kernel runs in any mode.
    pub ignores_mode: bool,
    /// Whether every group that the program opens goes through [`start_group`].
    pub sees_groups: bool,
    /// What is asked of the links.
    pub network: Network,
    /// How long one wait may last. [`Duration::MAX`] is for ever.
    pub timeout: Duration,
    /// Whether a read may reduce as it goes. Otherwise operands land in local memory first.
    pub reduces_in_transit: bool,
    /// What is asked of the algorithms.
    pub selection: select::Settings,
    /// Told what a new communicator cannot follow of that.
    pub warn: fn(&str),
}

/// What one launch does.
#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// A collective.
    Collective(&'a Call<'a>),
    /// Sends and receives that make progress side by side.
    Messages(&'a [Call<'a>]),
}

/// Which way a call goes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Launch {
    /// The kernel has been launched, and the call's stream waits for its tasks.
    Kernel,
    /// There is one rank, and the stream copies its data.
    Copy,
    /// Nothing has been queued, and the vendor's operator should run the call.
    Vendor(Reason),
}

/// A rank of one of HCOMM's communicators.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    comm: Handle,
    /// Its number.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
}

/// A panic has been reported to its own caller. The others carry on with what it left.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
