//! Runs [`Case`]s on the NPUs of this host, through the operator library as it is installed.

#![allow(unsafe_code)]

mod buffers;
mod library;
mod verdict;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::Result;
use buffers::Buffers;
use library::{Acl, Extensions, Handle, Hcomm, Operators, open, open_ours};
use oxccl::Operation;
use oxccl_hccl::ascend::{Install, survey};
use oxccl_verify::Case;
pub(crate) use verdict::{Source, ask_about_kernel};

/// One communicator over the first few devices, driven by a thread a rank.
#[derive(Debug)]
pub struct Cards {
    acl: Acl,
    hcomm: Hcomm,
    operators: Operators,
    extensions: Extensions,
    launches: extern "C" fn() -> u64,
    ranks: Vec<Card>,
}

#[derive(Clone, Copy, Debug)]
struct Card {
    rank: u32,
    comm: Handle,
    stream: Handle,
}

/// What came of a case.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The first wrong element, if there was one.
    pub fault: Option<String>,
    /// The slowest rank's time for the calls that followed the one that was checked.
    pub time: Duration,
    /// Whether every call launched our kernel. Otherwise the vendor's operator ran.
    pub is_kernel: bool,
}

/// Whose operator a call goes to.
#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Provider {
    /// That of `liboxccl_ascend.so`, which may fall back.
    Oxccl,
    /// That of the toolkit's `libhccl.so`. On the stand-in it is `Hccl<Op>Inner`.
    Vendor,
}

/// What came of a sequence of calls.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Results {
    /// The first wrong element, if there was one.
    pub fault: Option<String>,
    /// A hash of all ranks' buffers.
    pub digest: u64,
    /// Whether every call to oxccl launched its kernel.
    pub is_kernel: bool,
}

impl Cards {
    /// Loads ACL, HCOMM and `liboxccl_ascend.so`, and joins devices 0 to `size` - 1.
    pub fn open(size: u32) -> Result<Self> {
        // The library cannot know that its messages will be in no group.
        // SAFETY: no thread but Rust's has started, and those read variables under a lock.
        unsafe { std::env::set_var("OXCCL_KERNEL_MESSAGES", "1") };
        let install = Install::toolkit();
        let (acl, hcomm) =
            (Acl::find(open(install.acl)?, "")?, Hcomm::find(open(install.hcomm)?, "")?);
        let (ours, devices) = (open_ours()?, Vec::from_iter(0..size as i32));
        let (operators, extensions) = (Operators::find(ours, "")?, Extensions::find(ours, "")?);
        let (mut comms, mut ranks) = (vec![0; size as usize], Vec::new());
        // SAFETY: the header declares the function so, and both lists have an entry a rank.
        unsafe {
            let launches = *ours.get("OxcclKernelLaunches")?;
            acl.aclInit(std::ptr::null())?;
            devices.iter().try_for_each(|&device| acl.aclrtSetDevice(device))?;
            hcomm.HcclCommInitAll(size, devices.as_ptr(), comms.as_mut_ptr())?;
            for (rank, comm) in (0..).zip(comms) {
                let mut stream = 0;
                acl.aclrtSetDevice(rank as i32)?;
                acl.aclrtCreateStream(&mut stream)?;
                ranks.push(Card { rank, comm, stream });
            }
            Ok(Self { acl, hcomm, operators, extensions, launches, ranks })
        }
    }

    /// Whether HCCL has an operator for `case`.
    pub fn serves(case: &Case) -> bool {
        use Operation::*;
        let is_apart = matches!(case.operation, AllToAll | AllToAllV | BatchSendReceive);
        !(matches!(case.operation, Gather | Send | Receive) || is_apart && case.in_place)
    }

    /// Runs `case` once and checks it, and then times `repeats` more calls back to back.
    pub fn run(&self, case: &Case, repeats: u32) -> Result<Trial> {
        let (before, calls) = ((self.launches)(), u64::from(1 + repeats.min(1) + repeats));
        let trials = self.on_each_rank(|card| {
            let mut buffers = Buffers::new(&self.acl, card, case)?;
            let run = |buffers: &Buffers<'_>, calls| {
                (0..calls).try_for_each(|_| buffers.call(&self.operators))?;
                self.synchronize(card)
            };
            run(&buffers, 1)?;
            let fault = case.check(card.rank, buffers.read()?).err();
            // One more call first, so that no rank's time includes another's checking.
            run(&buffers, repeats.min(1))?;
            let start = Instant::now();
            run(&buffers, repeats)?;
            let time = start.elapsed();
            // SAFETY: the stream is idle.
            unsafe { buffers.free() }.map(|()| (fault, time))
        })?;
        let (faults, times): (Vec<_>, Vec<_>) = trials.into_iter().unzip();
        Ok(Trial {
            fault: faults.into_iter().flatten().next(),
            time: times.into_iter().max().unwrap_or_default(),
            is_kernel: self.has_launched(before, calls),
        })
    }

    /// Queues all of `calls`, each on buffers of its own, and only then waits for them and checks
    /// them. Rank 0 makes the last one after a `delay`. A rank that fails calls `on_error` at once,
    /// since the others may wait long for it.
    pub fn run_sequence(
        &self,
        calls: &[(Provider, Case)],
        delay: Duration,
        on_error: fn(),
    ) -> Result<Results> {
        let install = Install::toolkit();
        // The SDK's `libhccl.so` would run our kernel too.
        let vendor = match survey()?.is_sdk {
            true => Operators::find(open(install.hcomm)?, "Inner")?,
            false => Operators::find(open(install.home.join("lib64/libhccl.so"))?, "")?,
        };
        let before = (self.launches)();
        let run_rank = |card: Card| {
            let all = calls.iter().map(|(_, case)| Buffers::new(&self.acl, card, case));
            let all = all.collect::<Result<Vec<_>>>()?;
            for (index, (buffers, (provider, _))) in all.iter().zip(calls).enumerate() {
                if card.rank == 0 && index + 1 == calls.len() {
                    std::thread::sleep(delay);
                }
                buffers.call(if *provider == Provider::Oxccl {
                    &self.operators
                } else {
                    &vendor
                })?;
            }
            self.synchronize(card)?;
            let (mut fault, mut hasher) = (None, DefaultHasher::new());
            for (mut buffers, (_, case)) in all.into_iter().zip(calls) {
                let memories = buffers.read()?;
                memories.hash(&mut hasher);
                let name = |fault| format!("{} of {}, {fault}", case.operation, case.data_type);
                fault = fault.or_else(|| case.check(card.rank, memories).err().map(name));
                // SAFETY: the stream is idle.
                unsafe { buffers.free() }?;
            }
            Ok((fault, hasher.finish()))
        };
        let ranks = self.on_each_rank(|card| run_rank(card).inspect_err(|_| on_error()))?;
        let ours = calls.iter().filter(|(provider, _)| *provider == Provider::Oxccl).count();
        Ok(Results {
            digest: ranks.iter().fold(0, |digest: u64, rank| digest.rotate_left(1) ^ rank.1),
            fault: ranks.into_iter().find_map(|rank| rank.0),
            is_kernel: self.has_launched(before, ours as u64),
        })
    }

    /// Writes what rank 0's kernel has lately logged to standard error.
    pub fn show_log(&self) -> Result<()> {
        // SAFETY: the communicator is ours.
        unsafe {
            self.acl.aclrtSetDevice(0)?;
            self.extensions.OxcclShowKernelLog(self.ranks[0].comm)
        }
    }

    /// Destroys the communicator, and gives the devices back.
    pub fn close(self) -> Result<()> {
        // SAFETY: the handles are ours, and every stream is idle.
        unsafe {
            for &Card { rank, comm, stream } in &self.ranks {
                self.acl.aclrtSetDevice(rank as i32)?;
                self.hcomm.HcclCommDestroy(comm)?;
                self.acl.aclrtDestroyStream(stream)?;
                self.acl.aclrtResetDevice(rank as i32)?;
            }
            self.acl.aclFinalize()
        }
    }

    /// Whether each rank's `calls` since the count was `before` stayed with our library. One rank
    /// needs no launch.
    fn has_launched(&self, before: u64, calls: u64) -> bool {
        self.ranks.len() == 1 || (self.launches)() - before == self.ranks.len() as u64 * calls
    }

    /// Runs `body` on a thread for each rank, which has that rank's device.
    fn on_each_rank<T: Send>(&self, body: impl Fn(Card) -> Result<T> + Sync) -> Result<Vec<T>> {
        let on_device = |card: Card| {
            // SAFETY: it takes any number.
            unsafe { self.acl.aclrtSetDevice(card.rank as i32) }.and_then(|()| body(card))
        };
        std::thread::scope(|scope| {
            let spawn = |&card| scope.spawn(move || on_device(card));
            let threads: Vec<_> = self.ranks.iter().map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().expect("a rank panicked")).collect()
        })
    }

    /// Waits for the rank's stream, and shows the kernel's log if that has failed.
    fn synchronize(&self, card: Card) -> Result<()> {
        // SAFETY: the handles are ours.
        unsafe {
            let show_log = |_: &_| _ = self.extensions.OxcclShowKernelLog(card.comm);
            self.acl.aclrtSynchronizeStream(card.stream).inspect_err(show_log)
        }
    }
}
