//! The rules that a lane's tasks show by themselves: what the hardware has, and how a side thread
//! starts and ends.

use oxccl_shared::chip::{self, Network, Release};
use oxccl_shared::rules::{self, Way};

use crate::Rule;
use crate::finding::Checked;
use crate::machine::Medium;
use crate::record::Recording;
use crate::task::{Area, Contents, Event, Lane, Move, Operand, Task, Wire};

pub(super) fn check(recording: &Recording) -> Checked {
    for (first, lane) in recording.lanes() {
        for call in 0..recording.calls.len() as u8 {
            let events = lane.tasks_of(call).map(|index| Event { call, index, ..first });
            for at in events.clone() {
                if let Some((rule, why)) = objection(recording, lane, at) {
                    return Err(recording.fail(rule, why, &[at]));
                }
            }
            if first.lane > 0 {
                check_ends(recording, events)?;
            }
        }
    }
    Ok(())
}

fn check_ends(
    recording: &Recording,
    events: impl DoubleEndedIterator<Item = Event> + Clone,
) -> Checked {
    let mut events = events.filter(|&at| !matches!(recording.task(at), Task::Empty));
    match (events.clone().next(), events.next_back()) {
        (Some(at), _) if !matches!(recording.task(at), Task::Wait(Wire::Lane(_), _)) => {
            Err(recording.fail(
                Rule::LooseThread,
                "its first task is not a wait for another thread",
                &[at],
            ))
        }
        (_, Some(at)) if !matches!(recording.task(at), Task::Record(Wire::Lane(_), _)) => {
            Err(recording.fail(
                Rule::LooseThread,
                "its last task is not a record for another thread",
                &[at],
            ))
        }
        _ => Ok(()),
    }
}

type Objection = Option<(Rule, String)>;

fn unsupported(why: impl Into<String>) -> Objection {
    Some((Rule::Unsupported, why.into()))
}

fn objection(recording: &Recording, lane: &Lane, at: Event) -> Objection {
    let machine = &recording.machine;
    match lane.tasks[at.index as usize] {
        Task::Record(wire, index) | Task::Wait(wire, index) => {
            let exists = match wire {
                Wire::Lane(lane) => {
                    let limits = machine.chip()?.thread_limits(Release::V9_2);
                    // The main thread's last notify is for the caller's stream.
                    u32::from(lane) < machine.lanes && index + 1 < limits.notifies
                }
                Wire::Channel { peer, rail } => {
                    peer != at.rank() && machine.has_rail(rail) && index < chip::SHARED_NOTIFIES
                }
            };
            if exists { None } else { unsupported("there is no such notify") }
        }
        Task::Post { contents: Contents::Inline { bytes, .. }, .. }
            if u64::from(bytes) > machine.inline_bytes =>
        {
            unsupported(format!("a header carries {} bytes, not {bytes}", machine.inline_bytes))
        }
        Task::Post { peer, contents: Contents::At { .. }, .. }
            if machine.medium(at.rank(), peer, 0) == Medium::Tcp =>
        {
            unsupported("a header over TCP cannot point into memory")
        }
        Task::Move(task, rail) if machine.chip().is_some() => {
            primitive(recording, lane, at, task, rail)
        }
        Task::Move(task, _) => {
            let is_beyond = |operand: &Operand, wrong_way| match operand.area {
                area if area == wrong_way => true,
                Area::Staging => machine.medium(at.rank(), operand.owner, 0) == Medium::Tcp,
                Area::Outgoing => machine.medium(at.rank(), operand.owner, 0) != Medium::Tcp,
                _ => false,
            };
            let is_beyond =
                lane.sources(task).iter().any(|operand| is_beyond(operand, Area::Outgoing))
                    || lane.targets(task).iter().any(|operand| is_beyond(operand, Area::Announced));
            is_beyond.then(|| (Rule::OutOfRange, "the channel does not reach that memory".into()))
        }
        _ => None,
    }
}

/// What a card has against a copy or a reduction.
fn primitive(recording: &Recording, lane: &Lane, at: Event, task: Move, rail: u8) -> Objection {
    let (machine, case) = (&recording.machine, &recording.calls[usize::from(at.call)].case);
    let (source, target) = (*lane.sources(task).last()?, *lane.targets(task).first()?);
    let is_read = source.owner != at.rank();
    let (near, far) = if is_read { (target, source) } else { (source, target) };
    let medium = machine.medium(at.rank(), far.owner, rail);
    let way = match medium {
        Medium::Hcomm(_, abilities) if is_read => Way::Read(abilities),
        Medium::Hcomm(_, abilities) if far.owner != at.rank() => Way::Write(abilities),
        _ => Way::Local,
    };
    // A kernel that can join a thread does in software what the hardware cannot.
    let is_software = way == Way::Local && machine.chip()?.joins();
    let reduction = (task.sources > 1 && !is_software).then_some((case.data_type, case.op));
    let (network, is_staged) = (&Network::default(), near.area.is_shared());
    let broken = rules::check_transfer(network, way, task.bytes, reduction, is_staged).err()?;
    let place = way.channel().map_or(String::new(), |_| format!("over {medium}, "));
    Some((broken.into(), format!("{place}{broken}")))
}
