//! Runs the kernel for every rank, and keeps the tasks that it gives.
//!
//! Nothing is judged here. A task that no cluster could run is kept too, for the checks to name.

mod describe;
mod fused;
mod queued;
mod reuse;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::atomic::AtomicU64;

use oxccl_device::fabric::{REVERSE, SECOND_FABRIC};
use oxccl_device::lowering::Lowering;
use oxccl_device::{Plan, executor};
use oxccl_shared::limits::{MAX_KERNEL_RANKS, MAX_LANES};
use oxccl_shared::{
    Capabilities, Channel, DeviceType, OpParam, Operation, Rank, ResourceContext, Status,
};
use rayon::prelude::*;
use writer::Writer;
use zerocopy::{IntoBytes, TryFromBytes};

use crate::finding::Checked;
use crate::task::{Lane, RankTasks, Space, SpaceOffset, Task, TaskId};
use crate::{Case, Cluster, Finding, RoutedCase, Rule};

/// The most tasks in one recording. Each takes about 60 bytes to check.
pub const MAX_TASKS: u64 = 60_000_000;

/// A call with more chunks than this has its tasks estimated from its first chunk, so that one with
/// too many is refused quickly.
const FEW_CHUNKS: u64 = 64;

/// An address is the number of a memory above these bits, and an offset below them.
const OFFSET_BITS: u32 = 44;

/// The longest buffer of a recorded call.
pub const MAX_BYTES: u64 = 1 << (OFFSET_BITS - 1);

/// The number of a rank's first user memory. Those of staging buffers come before it.
const FIRST_USER: u64 = 1 << 16;

fn address(owner: Rank, area: Space) -> u64 {
    let memory = match area {
        Space::User { call, memory } => FIRST_USER + 2 * u64::from(call) + u64::from(memory),
        Space::Signatures => FIRST_USER - 1,
        _ => 1 + u64::from(owner),
    };
    memory << OFFSET_BITS
}

/// The operand at `address`, in the memory of `owner` that `call` may use.
fn operand(owner: Rank, call: u8, at: u64) -> SpaceOffset {
    let user = |memory| Space::User { call, memory };
    let areas = [Space::Staging, user(0), user(1), Space::Signatures];
    let offset = at & ((1 << OFFSET_BITS) - 1);
    let area = areas.into_iter().find(|&area| address(owner, area) == at - offset);
    SpaceOffset { owner, area: area.unwrap_or(Space::Nowhere), offset }
}

/// Every task that some calls, back to back, give every rank of a cluster.
#[derive(Clone, Debug)]
pub struct Recording {
    pub(crate) cluster: Cluster,
    pub(crate) calls: Vec<RoutedCase>,
    /// By rank.
    pub(crate) programs: Vec<RankTasks>,
    /// The most lanes that any rank uses.
    width: usize,
}

impl Recording {
    /// Expands `calls` on every rank of `cluster`.
    ///
    /// # Errors
    ///
    /// [`Rule::Refused`] if the kernel refuses one, and [`Rule::Unverifiable`] if they do not suit
    /// the cluster or pass [`MAX_TASKS`] or [`MAX_BYTES`].
    pub fn new(cluster: &Cluster, calls: &[RoutedCase]) -> Result<Self, Box<Finding>> {
        Self::of(cluster, calls, |call, writer| {
            let mut records =
                call.records(cluster, writer.rank, writer.bases(), writer.resources)?;
            records.iter_mut().try_for_each(|record| launch(&call.case, record, writer))
        })
    }

    /// Records what `host` launches for each call on each rank.
    fn of(
        cluster: &Cluster,
        calls: &[RoutedCase],
        host: impl Fn(&RoutedCase, &mut Writer<'_>) -> Result<(), Status> + Sync,
    ) -> Checked<Self> {
        admit(cluster, calls)?;
        let (total, common) = (AtomicU64::new(0), cluster.common_capabilities());
        let has_batch = calls.iter().any(|call| call.case.operation == Operation::BatchSendReceive);
        let last_rail = match cluster.has_rail(SECOND_FABRIC) {
            _ if has_batch && cluster.has_rail(REVERSE) => REVERSE,
            true => SECOND_FABRIC,
            false => 0,
        };
        let record = |rank| {
            let resources = resources(cluster, rank, common, last_rail);
            let mut writer = Writer::new(rank, cluster, resources.as_bytes(), &total);
            for (number, call) in (0..=u8::MAX).zip(calls) {
                writer.call(number, |writer| host(call, writer))?;
            }
            Checked::Ok(writer.finish())
        };
        // Rank 0 is recorded before the others, so that a mistake common to all is reported quickly
        // and as rank 0's.
        let mut programs = vec![record(0)?];
        let others = (1..cluster.size()).into_par_iter().with_min_len(16).map(record);
        programs.extend(others.collect::<Checked<Vec<_>>>()?);
        let width = programs.iter().map(|program| program.lanes.len()).max().unwrap_or(1);
        let mut recording =
            Self { cluster: cluster.clone(), calls: calls.to_vec(), programs, width };
        if cluster.chip().is_none() {
            recording.resolve_reuse();
        }
        Ok(recording)
    }

    /// The number of tasks, over all ranks.
    pub fn tasks(&self) -> u64 {
        self.lanes().map(|(_, lane)| lane.tasks.len() as u64).sum()
    }

    /// The first call's root.
    pub(crate) fn root(&self) -> Rank {
        self.calls[0].case.root
    }

    /// Which set of channels and buffers the task at `at` uses. A CPU's messages have their own, 1.
    pub(crate) fn plane(&self, at: TaskId) -> usize {
        let is_batch =
            self.calls[usize::from(at.call)].case.operation == Operation::BatchSendReceive;
        usize::from(is_batch && self.cluster.chip().is_none())
    }

    /// Every lane, with the event of its first task.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = (TaskId, &Lane)> {
        (0..).zip(&self.programs).flat_map(|(rank, program)| {
            (0..)
                .zip(&program.lanes)
                .map(move |(lane, tasks)| (TaskId { rank, lane, ..TaskId::default() }, tasks))
        })
    }

    pub(crate) fn lane(&self, at: TaskId) -> &Lane {
        &self.programs[usize::from(at.rank)].lanes[usize::from(at.lane)]
    }

    pub(crate) fn task(&self, at: TaskId) -> Task {
        self.lane(at).tasks[at.index as usize]
    }

    /// A `T` for each lane.
    pub(crate) fn per_lane<T: Clone>(&self, value: T) -> PerLane<T> {
        PerLane { width: self.width, values: vec![value; self.width * self.programs.len()] }
    }
}

/// A table that any event of a lane indexes.
#[derive(Debug)]
pub(crate) struct PerLane<T> {
    width: usize,
    values: Vec<T>,
}

impl<T> std::ops::Index<TaskId> for PerLane<T> {
    type Output = T;

    fn index(&self, at: TaskId) -> &T {
        &self.values[usize::from(at.rank) * self.width + usize::from(at.lane)]
    }
}

impl<T> std::ops::IndexMut<TaskId> for PerLane<T> {
    fn index_mut(&mut self, at: TaskId) -> &mut T {
        &mut self.values[usize::from(at.rank) * self.width + usize::from(at.lane)]
    }
}

/// Refuses calls that do not suit `cluster`, or that a recording cannot hold.
fn admit(cluster: &Cluster, calls: &[RoutedCase]) -> Checked {
    macro_rules! require {
        ($condition:expr, $($why:tt)*) => {
            if !$condition {
                return Err(Finding::new(Rule::Unverifiable, format!($($why)*)));
            }
        };
    }
    let Cluster { device_type, staging_bytes, lanes, queue_depth, .. } = *cluster;
    let (size, is_card) = (cluster.size(), cluster.chip().is_some());
    require!(is_card || device_type == DeviceType::Cpu, "an {device_type} runs no kernel");
    let most = MAX_KERNEL_RANKS;
    require!((1..=most).contains(&size), "a cluster has 1 to {most} ranks, not {size}");
    require!((1..=MAX_LANES).contains(&lanes), "a rank has 1 to {MAX_LANES} threads");
    require!(queue_depth > 0, "a queue must hold a task");
    require!(staging_bytes <= MAX_BYTES, "a staging buffer has at most {MAX_BYTES} bytes");
    require!((1..=u8::MAX.into()).contains(&calls.len()), "a recording has 1 to {} calls", u8::MAX);
    for RoutedCase { case, is_unbatched, .. } in calls {
        require!(case.size == size, "a call has {} ranks, and the cluster {size}", case.size);
        require!(case.root < size, "the root is {}, but there are {size} ranks", case.root);
        require!(
            !case.operation.is_message(),
            "sends and receives are verified as a batch, launched message by message"
        );
        let can_launch = case.density == 0 || (is_card && !is_unbatched);
        require!(can_launch, "only a ring's batch can be launched message by message");
        let fits = case.longest_bytes().is_some_and(|bytes| bytes <= MAX_BYTES);
        require!(fits, "a buffer has at most {MAX_BYTES} bytes");
    }
    Ok(())
}

/// The resources of `rank`, up to `last_rail`. A thread's handle is its lane, and a channel's is
/// its place in the list.
fn resources(cluster: &Cluster, rank: Rank, common: Capabilities, last_rail: u8) -> Vec<u64> {
    let ends = (0..=last_rail).flat_map(|rail| (0..cluster.size()).map(move |peer| (rail, peer)));
    let channel = |(handle, (rail, peer))| {
        Channel::new(handle, address(peer, Space::Staging), cluster.capabilities(rank, peer, rail))
    };
    let (threads, channels) =
        (Vec::from_iter(0..cluster.lanes.into()), Vec::from_iter((0..).zip(ends).map(channel)));
    ResourceContext::new(cluster.staging_bytes + cluster.mailbox_bytes(), common)
        .at(address(rank, Space::Staging))
        .with_inline(cluster.inline_bytes)
        .with_tail(&threads, &channels)
}

/// Expands one record of `case`, as the cluster's host would launch it.
fn launch(case: &Case, record: &mut [u64], writer: &mut Writer<'_>) -> Result<(), Status> {
    let (cluster, plan) = (writer.cluster, Plan::new(record.as_bytes(), writer.resources)?);
    if plan.chunks() > FEW_CHUNKS {
        // Without a root, every rank has about as many tasks.
        let ranks = if case.operation.shape().rooted { 1 } else { cluster.size() };
        let tasks = plan.count_tasks()?.saturating_mul(ranks.into());
        if tasks > MAX_TASKS {
            return writer
                .give_up(format!("a call has about {tasks} tasks, and the limit is {MAX_TASKS}"));
        }
    }
    let Some(chip) = cluster.chip() else { return fused::expand(&plan, writer) };
    let mut windows = Vec::new();
    if chip.waits_for_room() || case.operation == Operation::BatchSendReceive {
        windows.push(Default::default());
    } else {
        plan.windows(|window| windows.push(window))?;
    }
    for window in windows {
        let param =
            OpParam::try_mut_from_prefix(record.as_mut_bytes()).or(Err(Status::Parameter))?;
        param.0.window = window;
        let plan = Plan::new(record.as_bytes(), writer.resources)?;
        let recorder = &mut queued::Recorder::new(chip, case, writer);
        executor::expand(&plan, &mut Lowering::new(&plan, recorder)?)?;
    }
    Ok(())
}
