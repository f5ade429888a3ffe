//! The Ascend platform: it runs a call on an NPU by launching oxccl's kernel on the AICPU, or says
//! why the vendor's operator should run it.
//!
//! It knows HCOMM and ACL only by their C symbols, and a communicator only as their handle. So the
//! same code serves a card and the stand-in. It has run only on the stand-in.

#![allow(unsafe_code)]

mod abi;
mod aicpu;
mod communicator;
mod device;
mod fallback;
mod graph;
mod install;
mod log;
mod registry;
mod resources;
mod streams;
mod survey;
mod vendor;

use std::ffi::{CStr, CString, c_void};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use abi::Handle;
use aicpu::Aicpu;
use communicator::Communicator;
pub use fallback::Reason;
pub use install::Install;
pub use log::Decoder;
use oxccl_shared::Status;
use oxccl_shared::limits::NAME_BYTES;
pub use streams::STREAM_TASKS;
pub use survey::{Survey, survey};
use vendor::{Basics, GroupNames, Libraries, StreamIds};

use crate::raw::Call;
use crate::select;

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

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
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
    /// A collective, a send or a receive.
    Call(&'a Call<'a>),
    /// Sends and receives that make progress side by side.
    Batch(&'a [Call<'a>]),
}

/// Which way a call goes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Launch {
    /// The kernel has been launched, and the call's stream waits for its tasks.
    Kernel,
    /// Nothing has been queued, and the vendor's `Hccl<Op>Inner` should run the call.
    Inner(Reason),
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

/// HCOMM and ACL, as one process has them.
#[derive(Debug)]
pub struct Platform {
    libraries: &'static Libraries,
    basics: Basics,
    group_names: Result<GroupNames, &'static str>,
    stream_ids: Option<StreamIds>,
    /// What runs the kernel, unless nothing in this process can.
    aicpu: Result<Aicpu, Reason>,
}

impl Platform {
    /// Loads the vendor's libraries, for the rest of the process's life.
    ///
    /// # Safety
    ///
    /// They are HCOMM and ACL.
    pub unsafe fn load(install: &Install, settings: Settings) -> Result<Self> {
        // SAFETY: the caller's promise.
        let libraries = unsafe { Libraries::open(install) }?;
        Ok(Self {
            libraries,
            basics: Basics::find(libraries).map_err(Failure::missing)?,
            group_names: GroupNames::find(libraries),
            stream_ids: StreamIds::find(libraries).ok(),
            aicpu: Aicpu::new(libraries, install, settings),
        })
    }

    /// This rank of `comm`.
    ///
    /// # Safety
    ///
    /// `comm` is a communicator, for as long as the answer is used.
    pub unsafe fn member(&self, comm: *mut c_void) -> Result<Member> {
        let mut member = Member { comm: Handle::new(comm), rank: 0, size: 0 };
        // SAFETY: the caller's promise.
        unsafe {
            self.basics.HcclGetRankId(member.comm, &mut member.rank)?;
            self.basics.HcclGetRankSize(member.comm, &mut member.size)?;
        }
        Ok(member)
    }

    /// The name of `member`'s communicator.
    pub fn name(&self, member: Member) -> Result<CString> {
        let mut name = [0; NAME_BYTES + 1];
        // SAFETY: a member's communicator is valid, and a name fits.
        unsafe { self.basics.HcclGetCommName(member.comm, name.as_mut_ptr()) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().into())
    }

    /// The communicator that graph mode calls `name`.
    pub fn group(&self, name: &CStr) -> Result<*mut c_void> {
        let names = self.group_names.as_ref().map_err(|function| Failure::missing(function))?;
        let mut comm = Handle::NULL;
        // SAFETY: the name is a C string.
        unsafe { names.HcomGetCommHandleByGroup(name.as_ptr(), &mut comm) }?;
        Ok(comm.pointer())
    }

    /// The numbers of `stream` and of this thread's device. One that ACL cannot tell is -1.
    ///
    /// # Safety
    ///
    /// `stream` is a stream.
    pub unsafe fn numbers(&self, stream: *mut c_void) -> (i32, i32) {
        let (mut id, mut device) = (-1, -1);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(ids) = &self.stream_ids {
                let _ = ids.aclrtStreamGetId(Handle::new(stream), &mut id);
            }
            let _ = self.basics.aclrtGetDevice(&mut device);
        }
        (id, device)
    }

    /// The address of one of HCOMM's functions.
    pub fn symbol(&self, name: &CStr) -> Option<*const c_void> {
        // SAFETY: any symbol is an address.
        unsafe { self.libraries.hcomm.get(name) }.ok().map(|symbol| *symbol)
    }

    /// Launches the kernel for `work`, in the order of `stream`, or says why not. `tag` is graph
    /// mode's.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device, which is this thread's. The buffers are
    /// in that device's memory, and stay valid until the stream has finished the call.
    pub unsafe fn launch(
        &self,
        member: Member,
        stream: *mut c_void,
        work: Work<'_>,
        tag: Option<&str>,
    ) -> Result<Launch> {
        let aicpu = match &self.aicpu {
            Ok(aicpu) => aicpu,
            &Err(reason) => return Ok(Launch::Inner(reason)),
        };
        let stream = Handle::new(stream);
        // SAFETY: the caller's promise.
        if let Some(reason) = unsafe { aicpu.declines(member, stream, work) } {
            return Ok(Launch::Inner(reason));
        }
        let communicator = self.communicator(aicpu, member)?;
        let mut communicator = lock(&communicator);
        match &mut *communicator {
            // SAFETY: the caller's promise.
            Ok(communicator) => unsafe { communicator.launch(aicpu, stream, work, tag) },
            Err(reason) => Ok(Launch::Inner(*reason)),
        }
    }

    /// Runs `inner`, which queues one of the vendor's operators on `stream`, in its place among the
    /// communicator's kernels on any stream. Both stage in the one HCCL buffer.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device, which is this thread's.
    pub unsafe fn in_order(
        &self,
        member: Member,
        stream: *mut c_void,
        inner: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let stream = Handle::new(stream);
        // Otherwise no kernel ever runs, or the vendor queues the call only later.
        // SAFETY: the caller's promise.
        let takes_kernels =
            |aicpu: &&Aicpu| unsafe { aicpu.declines(member, stream, Work::Batch(&[])) }.is_none();
        let Some(aicpu) = self.aicpu.iter().find(takes_kernels) else { return inner() };
        match &mut *lock(&*self.communicator(aicpu, member)?) {
            // SAFETY: the caller's promise.
            Ok(communicator) => unsafe { communicator.streams.in_order(stream, inner) },
            Err(_) => inner(),
        }
    }

    /// What the kernel has lately logged for `member`, read back from the device and decoded.
    pub fn kernel_log(&self, member: Member) -> Result<Vec<String>> {
        let found = self.aicpu.iter().find_map(|aicpu| Some((aicpu, aicpu.registry.find(member)?)));
        let Some((aicpu, communicator)) = found else { return Ok(Vec::new()) };
        let communicator = lock(&communicator);
        communicator.as_ref().map_or(Ok(Vec::new()), |communicator| communicator.log(aicpu))
    }

    fn communicator(&self, aicpu: &Aicpu, member: Member) -> Result<registry::Shared> {
        if let Some(known) = aicpu.registry.find(member) {
            return Ok(known);
        }
        let (mut device, name) = (0, self.name(member)?);
        // SAFETY: it only writes the number.
        unsafe { self.basics.aclrtGetDevice(&mut device) }?;
        let make = |device| Communicator::new(aicpu, member, &name, device);
        aicpu.registry.add(member, (aicpu.devices.get(device), &name), make)
    }
}

/// A panic has been reported to its own caller. The others carry on with what it left.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
