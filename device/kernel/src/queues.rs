//! HCOMM's task queues, held for the length of one launch.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::slice::{from_raw_parts, from_raw_parts_mut};

use oxccl_device::arithmetic::accumulator;
use oxccl_device::lowering::{Primitive, Queues, Signatures, Way};
use oxccl_shared::chip::reduces_locally;
use oxccl_shared::{DataType, Rank, ReduceOp, Signature, Status};

use crate::hcomm;

/// The kernel waits for room in a full queue this many seconds longer than a task may wait. The
/// task that holds the queue up then times out first, and is the one reported.
const FULL_QUEUE_GRACE: u32 = 20;

/// What HCOMM refused, and its status.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub function: &'static str,
    pub status: u32,
}

/// Calls a function of HCOMM's.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), hcomm::$function($($argument),*))
    };
}

/// A communicator that is held, in batch mode. A session exists only within [`Session::hold`], and
/// so is given only the communicator's handles, and addresses that are valid.
#[derive(Debug)]
pub struct Session<'a> {
    tag: &'a CStr,
    /// Seconds that a wait may last, or 0 for ever.
    timeout: u32,
    /// An address for the empty task to name.
    staging: u64,
    /// The communicator's log of signatures, if the call is signed.
    signatures: Option<&'a Signatures<'a>>,
    /// The thread that is known to have no task left, if any.
    joined: Option<u64>,
    /// Tasks queued so far.
    pub tasks: u64,
    /// The first thing that HCOMM refused.
    refusal: Option<Refusal>,
}

impl<'a> Session<'a> {
    /// Runs `body` on the communicator `name`. Whatever happens, its tasks are submitted and the
    /// communicator is released.
    ///
    /// # Safety
    ///
    /// `body` gives the session only the communicator's handles, and addresses that are valid.
    pub unsafe fn hold<T>(
        [name, tag]: [&'a CStr; 2],
        timeout: u32,
        staging: u64,
        signatures: Option<&'a Signatures<'a>>,
        body: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Refusal> {
        let mut session =
            Self { tag, timeout, staging, signatures, joined: None, tasks: 0, refusal: None };
        let patience = if timeout == 0 { 0 } else { timeout.saturating_add(FULL_QUEUE_GRACE) };
        // SAFETY: the name and the tag are C strings.
        unsafe {
            call!(HcommAcquireComm(name.as_ptr()))?;
            // A chip or a release without this setter keeps its default limit.
            hcomm::set_queue_timeout().map(|set| set(patience, patience as f32));
            let outcome = call!(HcommBatchModeStart(tag.as_ptr())).and_then(|()| {
                let value = body(&mut session);
                let submitted = call!(HcommBatchModeEnd(tag.as_ptr()));
                session.refusal.map_or(submitted, Err).map(|()| value)
            });
            let released = call!(HcommReleaseComm(name.as_ptr()));
            outcome.and_then(|value| released.map(|()| value))
        }
    }

    #[inline(always)]
    fn queue(&mut self, on: u64, primitive: Primitive) -> Result<(), Refusal> {
        use Primitive::*;
        let (seconds, staging, joined) = (self.timeout, self.staging, self.joined.take());
        // SAFETY: a session is given only valid handles and addresses.
        unsafe {
            match primitive {
                ThreadRecord(owner, index) => {
                    call!(HcommThreadNotifyRecordOnThread(on, owner, index))
                }
                ThreadWait(index) => call!(HcommThreadNotifyWaitOnThread(on, index, seconds)),
                ChannelRecord(by, index) => call!(HcommChannelNotifyRecordOnThread(on, by, index)),
                ChannelWait(by, index) => {
                    call!(HcommChannelNotifyWaitOnThread(on, by, index, seconds))
                }
                Empty => call!(HcommLocalCopyOnThread(on, staging, staging, 0)),
                Transfer { way, target, source, bytes, reduction: None } => match way {
                    Way::Local => call!(HcommLocalCopyOnThread(on, target, source, bytes)),
                    Way::Read(by) => call!(HcommReadOnThread(on, by, target, source, bytes)),
                    Way::Write(by) => call!(HcommWriteOnThread(on, by, target, source, bytes)),
                },
                Transfer { way, target, source, bytes, reduction: Some((of, op)) } => {
                    let count = bytes >> of.size().trailing_zeros();
                    match (way, reduces_locally(of, op)) {
                        (Way::Local, true) => {
                            call!(HcommLocalReduceOnThread(on, target, source, count, of, op))
                        }
                        (Way::Read(by), true) => {
                            call!(HcommReadReduceOnThread(on, by, target, source, count, of, op))
                        }
                        (Way::Local, false) => {
                            self.joined = joined;
                            self.reduce(on, [target, source], bytes, of, op)
                        }
                        _ => Err(lacks("this reduction in transit")),
                    }
                }
            }
        }
    }

    /// Reduces on this core, at the place in `thread`'s queue where the task would have been.
    #[inline(never)]
    fn reduce(
        &mut self,
        thread: u64,
        [target, source]: [u64; 2],
        bytes: u64,
        data_type: DataType,
        op: ReduceOp,
    ) -> Result<(), Refusal> {
        let is_apart = target.abs_diff(source) >= bytes;
        let reduce =
            accumulator(data_type, op).filter(|_| is_apart).ok_or(lacks("this reduction"))?;
        self.join(thread)?;
        let bytes = bytes as usize;
        // SAFETY: the operands are valid and apart, and no task uses them after the join.
        unsafe {
            reduce(
                from_raw_parts_mut(target as *mut u8, bytes),
                from_raw_parts(source as *const u8, bytes),
            );
        }
        Ok(())
    }

    /// Waits until `thread` has no task left.
    pub fn join(&mut self, thread: u64) -> Result<(), Refusal> {
        if self.joined == Some(thread) {
            return Ok(());
        }
        let join = hcomm::thread_join().ok_or(lacks("HcommThreadJoin"))?;
        // To `HcommThreadJoin`, 0 does not mean for ever.
        let seconds = if self.timeout == 0 { u32::MAX } else { self.timeout };
        // SAFETY: a session is given only valid handles. All tasks are submitted first, since the
        // thread may wait for those of others.
        unsafe {
            call!(HcommBatchModeEnd(self.tag.as_ptr()))?;
            call!(HcommBatchModeStart(self.tag.as_ptr()))?;
            check("HcommThreadJoin", join(thread, seconds))?;
        }
        self.joined = Some(thread);
        Ok(())
    }

    /// Notes `refusal`, which fails the launch.
    pub fn refuse(&mut self, refusal: Refusal) -> Status {
        self.refusal.get_or_insert(refusal);
        Status::Runtime
    }
}

#[inline(always)]
fn check(function: &'static str, status: u32) -> Result<(), Refusal> {
    if status == 0 { Ok(()) } else { Err(Refusal { function, status }) }
}

fn lacks(what: &'static str) -> Refusal {
    Refusal { function: what, status: Status::NotSupported as u32 }
}

impl Queues for Session<'_> {
    #[inline(always)]
    fn push(&mut self, thread: u64, primitive: Primitive) -> Result<(), Status> {
        self.tasks += 1;
        self.queue(thread, primitive).map_err(|refusal| self.refuse(refusal))
    }

    fn keep(&mut self, all: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        self.signatures.ok_or(Status::Internal)?.keep(all)
    }

    fn expect(&mut self, peer: Rank, own: Signature) -> Result<u64, Status> {
        self.signatures.ok_or(Status::Internal)?.expect(peer, own)
    }
}
