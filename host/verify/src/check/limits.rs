//! The rules that a lane's tasks show by themselves: what the hardware has, and how a side thread
//! starts and ends.

use oxccl_shared::chip::{self, LinkSettings, Release};
use oxccl_shared::rules::{self, Way};

use crate::Rule;
use crate::cluster::Medium;
use crate::finding::Checked;
use crate::record::Recording;
use crate::task::{Contents, Lane, Move, Space, SpaceOffset, Task, TaskId, Wire};

pub(super) fn check(recording: &Recording) -> Checked {
    for (first, lane) in recording.lanes() {
        for call in 0..recording.calls.len() as u8 {
            let events = lane.tasks_of(call).map(|index| TaskId { call, index, ..first });
            let mut work = events.clone().filter(|&at| recording.task(at) != Task::Empty);
            let ends = [work.clone().next(), work.next_back()];
            for at in events {
                let why =
                    objection(recording, lane, at).or_else(|| loose(recording.task(at), at, ends));
                why.map_or(Ok(()), |(rule, why)| Err(recording.fail(rule, why, &[at])))?;
            }
        }
    }
    Ok(())
}

type Objection = Option<(Rule, String)>;

/// What is wrong with `task`, if it is one of the two `ends` of a side thread's part in a call.
fn loose(task: Task, at: TaskId, ends: [Option<TaskId>; 2]) -> Objection {
    let why = match ends.map(|end| at.lane > 0 && end == Some(at)) {
        [true, _] if !matches!(task, Task::Wait(Wire::Lane(_), _)) => "first task is not a wait",
        [_, true] if !matches!(task, Task::Record(Wire::Lane(_), _)) => "last task is not a record",
        _ => return None,
    };
    Some((Rule::LooseThread, format!("its {why} for another thread")))
}

fn unsupported(why: impl Into<String>) -> Objection {
    Some((Rule::Unsupported, why.into()))
}

fn objection(recording: &Recording, lane: &Lane, at: TaskId) -> Objection {
    let cluster = &recording.cluster;
    match lane.tasks[at.index as usize] {
        Task::Record(wire, index) | Task::Wait(wire, index) => {
            let exists = match wire {
                Wire::Lane(lane) => {
                    let limits = cluster.chip()?.thread_limits(Release::V9_2);
                    // The main thread's last notify is for the caller's stream.
                    u32::from(lane) < cluster.lanes && index + 1 < limits.notifies
                }
                Wire::Channel { peer, rail } => {
                    peer != at.rank() && cluster.has_rail(rail) && index < chip::SHARED_NOTIFIES
                }
            };
            if exists { None } else { unsupported("there is no such notify") }
        }
        Task::Post { contents: Contents::Inline { bytes, .. }, .. }
            if u64::from(bytes) > cluster.inline_bytes =>
        {
            unsupported(format!("a header carries {} bytes, not {bytes}", cluster.inline_bytes))
        }
        Task::Post { peer, contents: Contents::At { .. }, .. }
            if cluster.is_tcp(at.rank(), peer) =>
        {
            unsupported("a header over TCP cannot point into memory")
        }
        Task::Move(task, rail) if cluster.chip().is_some() => {
            primitive(recording, lane, at, task, rail)
        }
        Task::Move(task, _) => {
            let is_beyond = |operand: &SpaceOffset, wrong_way| match operand.area {
                area if area == wrong_way => true,
                Space::Staging => cluster.is_tcp(at.rank(), operand.owner),
                Space::Outgoing => !cluster.is_tcp(at.rank(), operand.owner),
                _ => false,
            };
            let is_beyond = lane
                .sources(task)
                .iter()
                .any(|operand| is_beyond(operand, Space::Outgoing))
                || lane.targets(task).iter().any(|operand| is_beyond(operand, Space::Announced));
            is_beyond.then(|| (Rule::OutOfRange, "the channel does not reach that memory".into()))
        }
        _ => None,
    }
}

/// What a card has against a copy or a reduction.
fn primitive(recording: &Recording, lane: &Lane, at: TaskId, task: Move, rail: u8) -> Objection {
    let (cluster, case) = (&recording.cluster, &recording.calls[usize::from(at.call)].case);
    let (source, target) = (*lane.sources(task).last()?, *lane.targets(task).first()?);
    let is_read = source.owner != at.rank();
    let (near, far) = if is_read { (target, source) } else { (source, target) };
    let medium = cluster.medium(at.rank(), far.owner, rail);
    let way = match medium {
        Medium::Hcomm(_, abilities) if is_read => Way::Read(abilities),
        Medium::Hcomm(_, abilities) if far.owner != at.rank() => Way::Write(abilities),
        _ => Way::Local,
    };
    // A kernel that can join a thread does in software what the hardware cannot.
    let is_software = way == Way::Local && cluster.chip()?.joins();
    let reduction = (task.sources > 1 && !is_software).then_some((case.data_type, case.op));
    let (network, is_staged) = (&LinkSettings::default(), near.area.is_shared());
    let broken = rules::check_transfer(network, way, task.bytes, reduction, is_staged).err()?;
    let place = way.channel().map_or(String::new(), |_| format!("over {medium}, "));
    Some((broken.into(), format!("{place}{broken}")))
}
