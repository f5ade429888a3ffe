//! Runs [`Case`]s on the NPUs of this host, through the operator library as it is installed.

mod buffers;
mod library;
mod verdict;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::Result;
use buffers::DeviceBuffers;
use library::{NpuRank, Operators, World};
use oxccl::Operation;
use oxccl_verify::Case;
pub(crate) use verdict::{Responder, ask_about_kernel};

/// One communicator over the first few devices, driven by a thread a rank.
#[derive(Debug)]
pub struct Cards {
    world: World,
    operators: Operators,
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
        Ok(Self { world: World::join_for_messages(size)?, operators: Operators::ours()? })
    }

    /// Whether HCCL has an operator for `case`.
    pub fn serves(case: &Case) -> bool {
        use Operation::*;
        let is_apart = matches!(case.operation, AllToAll | AllToAllV | BatchSendReceive);
        !(matches!(case.operation, Gather | Send | Receive) || is_apart && case.in_place)
    }

    /// Runs `case` once and checks it, and then times `repeats` more calls back to back.
    pub fn run(&self, case: &Case, repeats: u32) -> Result<Trial> {
        let (before, calls) = (self.operators.launches(), u64::from(1 + repeats.min(1) + repeats));
        let trials = self.on_each_rank(|card| {
            let mut buffers = DeviceBuffers::new(&self.world.acl, card, case)?;
            let run = |buffers: &DeviceBuffers<'_>, calls| {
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
            buffers.free().map(|()| (fault, time))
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
        let (vendor, before) = (Operators::vendors()?, self.operators.launches());
        let run_rank = |card: &NpuRank| {
            let all = calls.iter().map(|(_, case)| DeviceBuffers::new(&self.world.acl, card, case));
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
                buffers.free()?;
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
        self.world.acl.aclrtSetDevice(0)?;
        Ok(self.operators.OxcclShowKernelLog(self.world.cards[0].comm)?)
    }

    /// Destroys the communicator, and gives the devices back.
    pub fn close(self) -> Result<()> {
        self.world.close()
    }

    /// Whether each rank's `calls` since the count was `before` stayed with our library. One rank
    /// needs no launch.
    fn has_launched(&self, before: u64, calls: u64) -> bool {
        self.world.cards.len() == 1
            || self.operators.launches() - before == self.world.cards.len() as u64 * calls
    }

    /// Runs `body` on a thread for each rank, which has that rank's device.
    fn on_each_rank<T: Send>(&self, body: impl Fn(&NpuRank) -> Result<T> + Sync) -> Result<Vec<T>> {
        let on_device = |card: &NpuRank| {
            self.world.acl.aclrtSetDevice(card.rank as i32)?;
            body(card)
        };
        std::thread::scope(|scope| {
            let spawn = |card| scope.spawn(move || on_device(card));
            let threads: Vec<_> = self.world.cards.iter().map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().expect("a rank panicked")).collect()
        })
    }

    /// Waits for the rank's stream, and shows the kernel's log if that has failed.
    fn synchronize(&self, card: &NpuRank) -> Result<()> {
        let show_log = |_: &_| _ = self.operators.OxcclShowKernelLog(card.comm);
        Ok(self.world.acl.aclrtSynchronizeStream(card.stream).inspect_err(show_log)?)
    }
}
