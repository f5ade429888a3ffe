//! The operators on an Ascend NPU, or on the stand-in: oxccl's kernel, or else the vendor's.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use crate::ascend::{self, Failure, Install, Launch, Settings, Work};
use oxccl_plan::raw::Call;
use oxccl_plan::{DataType, Operation, Status};

use crate::operators::boundary::{Outcome, Problem, lock, log};
use crate::operators::environment::environment;
use crate::operators::types::{HcclComm, aclrtStream};
use crate::operators::{Graph, Member, Platform, Road, Site, Target, check};

/// Says where one library finds HCOMM, ACL and the kernel.
pub trait Installed {
    /// Asked once, by the first operator.
    fn install() -> Outcome<Install>;

    /// The `HcclOpExpansionMode` when nothing names one, unless that is the chip's default.
    const MODE: Option<u32> = None;

    /// Whether the program's `HcclGroupStart` and `HcclGroupEnd` are this library's.
    fn sees_groups() -> bool;

    /// The operator of that `name` in the vendor's `libhccl.so`, or why there is none.
    fn vendors_operator(name: &CStr) -> Result<*const c_void, String>;
}

/// The platform of a library that is installed as `I` says. A library has only one.
#[derive(Debug)]
pub struct Ascend<I>(PhantomData<I>);

/// A rank of one of HCOMM's communicators.
#[derive(Clone, Copy, Debug)]
pub struct Comm(&'static ascend::Platform, ascend::Member);

static LAUNCHES: AtomicU64 = AtomicU64::new(0);

impl From<Failure> for oxccl_plan::Error {
    fn from(failure: Failure) -> Self {
        Problem::new(failure.status, failure.message)
    }
}

impl Member for Comm {
    fn rank(self) -> u32 {
        self.1.rank
    }

    fn size(self) -> u32 {
        self.1.size
    }

    fn name(self) -> String {
        self.0.name(self.1).unwrap_or_default().to_string_lossy().into()
    }
}

impl<I: Installed> Ascend<I> {
    /// Calls that this library has given to the kernel.
    pub fn launches() -> u64 {
        LAUNCHES.load(Relaxed)
    }

    /// Writes to `text` whether the kernel would run for `comm`, which may be null.
    ///
    /// # Safety
    ///
    /// See the crate. `text` has `room` bytes.
    pub unsafe fn explain(comm: HcclComm, text: *mut c_char, room: usize) -> Outcome {
        check::non_null(text, "text")?;
        let member = (!comm.is_null()).then(|| Self::comm(comm)).transpose()?.map(|comm| comm.1);
        let verdict = Self::platform()?.explain(&I::install()?, member)? + "\0";
        if room < verdict.len() {
            let expect = format_args!("at least {}", verdict.len());
            return Err(Problem::argument(Status::Parameter, "room", room, expect));
        }
        // SAFETY: the caller's promise.
        unsafe { text.copy_from_nonoverlapping(verdict.as_ptr().cast(), verdict.len()) };
        Ok(())
    }

    /// Writes what the kernel has lately logged for `comm` to standard error.
    pub fn show_log(comm: HcclComm) -> Outcome {
        let Comm(platform, member) = Self::comm(comm)?;
        platform.kernel_log(member)?.iter().for_each(|line| log(&format!("oxccl kernel: {line}")));
        Ok(())
    }

    /// This library's part of `HcclGroupStart`.
    pub fn start_group() {
        ascend::start_group();
    }

    /// This library's part of `HcclGroupEnd`, which comes after the vendor's.
    pub fn end_group() -> Outcome {
        // SAFETY: see the crate.
        Ok(unsafe { ascend::end_group() }?)
    }

    fn platform() -> Outcome<&'static ascend::Platform> {
        static PLATFORM: OnceLock<Outcome<ascend::Platform>> = OnceLock::new();
        let load = || {
            let environment = environment()?;
            let settings = Settings {
                mode: environment.expansion_mode.or(I::MODE),
                ignores_mode: environment.forces_kernel,
                sees_groups: environment.kernel_messages.unwrap_or_else(I::sees_groups),
                network: environment.links,
                timeout: environment.timeout(),
                reduces_in_transit: environment.reduces_in_transit,
                selection: environment.clone(),
                warn: say_once,
            };
            // SAFETY: those are the libraries that `I` was written to name.
            Ok(unsafe { ascend::Platform::load(&I::install()?, settings) }?)
        };
        PLATFORM.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

impl<I: Installed> Platform for Ascend<I> {
    type Comm = Comm;
    type Stream = aclrtStream;

    const HAS_VENDOR: bool = true;

    fn logs_entries() -> Outcome<bool> {
        Ok(environment()?.logs_entries)
    }

    #[allow(clippy::not_unsafe_ptr_arg_deref)]
    fn comm(handle: HcclComm) -> Outcome<Comm> {
        check::non_null(handle, "comm")?;
        let platform = Self::platform()?;
        // SAFETY: see the crate.
        Ok(Comm(platform, unsafe { platform.member(handle) }?))
    }

    fn stream(handle: aclrtStream) -> Outcome<aclrtStream> {
        check::non_null(handle, "stream").map(|()| handle)
    }

    fn group(name: &str) -> Outcome<HcclComm> {
        Ok(Self::platform()?.group(&CString::new(name).unwrap_or_default())?)
    }

    #[allow(clippy::not_unsafe_ptr_arg_deref)]
    fn numbers(handle: aclrtStream, _: aclrtStream) -> (i32, i32) {
        // SAFETY: see the crate.
        Self::platform().map_or((-1, -1), |platform| unsafe { platform.numbers(handle) })
    }

    unsafe fn launch(site: &Site<Self>, target: Target<Self>, calls: &[Call<'_>]) -> Outcome<Road> {
        let (Comm(platform, member), stream) = target;
        site.graph.map_or(Ok(()), refuse_loans)?;
        let work = match calls {
            [] => return Ok(Road::Queued),
            [call] if !is_message(call.operation) => Work::Collective(call),
            _ => Work::Messages(calls),
        };
        // SAFETY: the caller's promise.
        let launch = unsafe { platform.launch(member, stream, work, site.tag()?) };
        if launch.is_err() {
            // A wrong argument is reported in HCCL's words.
            calls
                .iter()
                .try_for_each(|call| call.check(member.rank as usize, member.size as usize))?;
        }
        match launch? {
            Launch::Kernel => {
                LAUNCHES.fetch_add(1, Relaxed);
                Ok(Road::Queued)
            }
            Launch::Copy => Ok(Road::Queued),
            Launch::Vendor(reason) if site.graph.is_some() => Err(Problem::new(
                Status::NotSupported,
                format_args!("graph mode has only the kernel, but {reason}"),
            )),
            Launch::Vendor(reason) => {
                say_once(&format!("using the vendor's operators, as {reason}"));
                Ok(Road::Vendor)
            }
        }
    }

    fn pass_on(
        name: &CStr,
        (comm, stream): (HcclComm, aclrtStream),
        run: impl FnOnce(*const c_void) -> u32,
    ) -> Outcome {
        let Comm(platform, member) = Self::comm(comm)?;
        let inner = || {
            let inner = CString::new([name.to_bytes(), b"Inner"].concat()).ok()?;
            // The vendor's barrier is HCOMM's own, and has no other name.
            platform
                .symbol(&inner)
                .or_else(|| platform.symbol(name).filter(|_| name == c"HcclBarrier"))
        };
        // Only the public operators have the current scatter, and reach a peer by the host's NIC.
        let is_public =
            [c"HcclScatter", c"HcclSend", c"HcclRecv", c"HcclBatchSendRecv"].contains(&name);
        let found = match inner().filter(|_| platform.is_inner_current() && !is_public) {
            Some(address) => Ok(address),
            None => I::vendors_operator(name),
        };
        let address = found.map_err(|why| Problem::new(Status::NotSupported, why))?;
        let queue = || match run(address) {
            0 => Ok(()),
            status => Err(Failure { status, message: format!("the vendor's {name:?} failed") }),
        };
        // SAFETY: see the crate.
        Ok(unsafe { platform.in_order(member, stream, queue) }?)
    }
}

fn is_message(operation: Operation) -> bool {
    matches!(operation, Operation::Send | Operation::Receive)
}

/// Graph mode's [`Tasks`](crate::operators::sizing::Tasks). The kernel's own go to the communicator's threads,
/// so all calls put the same few on their stream.
pub fn count_tasks(_: Operation, _: DataType, _: usize, _: usize) -> oxccl_plan::Result<u64> {
    Ok(ascend::STREAM_TASKS)
}

/// A kernel can give no task to a stream, and peers reach no memory but the HCCL buffer. So a call
/// that is meant to run on other streams or in scratch memory is refused.
fn refuse_loans(Graph { streams, scratch, .. }: Graph) -> Outcome {
    let expect = "0, as sizing gives: the kernel runs on one stream and in the HCCL buffer";
    let refuse = |name, length| Err(Problem::argument(Status::NotSupported, name, length, expect));
    if !streams.is_null() && !streams.is_empty() {
        return refuse("streamCount", streams.len());
    }
    if !scratch.is_null() && !scratch.is_empty() {
        return refuse("scratchMemSize", scratch.len());
    }
    Ok(())
}

fn say_once(line: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if lock(&SAID).insert(line.into()) {
        log(&format!("oxccl: {line}"));
    }
}
