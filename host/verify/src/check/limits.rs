//! The rules that a lane's tasks show by themselves: what the hardware has, and how a side thread
//! starts and ends.

use oxccl_shared::chip::{self, Abilities, Release};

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
            unsupported("a header on a stream cannot point into memory")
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

/// What HCOMM has against a copy or a reduction.
fn primitive(recording: &Recording, lane: &Lane, at: Event, task: Move, rail: u8) -> Objection {
    let case = &recording.calls[usize::from(at.call)].case;
    let (source, target, reduces) =
        (*lane.sources(task).last()?, *lane.targets(task).first()?, task.sources > 1);
    let no_reduction =
        || unsupported(format!("the hardware has no {} of {}", case.op, case.data_type));
    if task.bytes > chip::TASK_BYTES {
        return unsupported(format!("a task moves at most {} bytes", chip::TASK_BYTES));
    }
    let is_read = source.owner != at.rank();
    let (near, far) = if is_read { (target, source) } else { (source, target) };
    if far.owner == at.rank() {
        let has_software = recording.machine.chip().is_some_and(chip::Chip::joins);
        let is_possible =
            !reduces || has_software || chip::reduces_locally(case.data_type, case.op);
        return if is_possible { None } else { no_reduction() };
    }
    let link @ Medium::Hcomm(_, abilities) = recording.machine.medium(at.rank(), far.owner, rail)
    else {
        return None;
    };
    if !near.area.is_shared() && !abilities.contains(Abilities::ANY_LOCAL) {
        Some((
            Rule::OutOfRange,
            format!("both ends of a transfer over {link} must be staging buffers"),
        ))
    } else if reduces && is_read && !abilities.contains(Abilities::READ_REDUCE) {
        unsupported(format!("a read over {link} cannot reduce"))
    } else if reduces && !abilities.reduces(case.data_type, case.op) {
        no_reduction()
    } else if (is_read || reduces) && !abilities.contains(Abilities::READ_AND_WRITE_REDUCE) {
        unsupported(format!("nothing tells when a read or a reduction over {link} has finished"))
    } else {
        None
    }
}
