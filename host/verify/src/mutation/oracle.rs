//! Decides by the plainest means whether a recording is right: it runs on real data, with a whole
//! vector clock a lane, and compares every access with every earlier one.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use oxccl_device::fabric::Notify;
use oxccl_shared::{Capabilities, Rank};

use crate::task::{Contents, Move, Space, SpaceOffset, Task, TaskId, Wire};
use crate::{Recording, value};

/// By lane: how many of its tasks are known to have run.
type Clock = Vec<u32>;

/// A task, as its lane and the count that a clock has there once it has run.
type Stamp = (usize, u32);

/// An access that lasts until its frame has left: its memory, and its number there.
type Hold = ((Rank, usize), usize);

/// The clock of the record that set a notify, the wait that last cleared it, and the accesses of
/// the posted writes that the record followed.
type Bit = (Option<Clock>, Option<Stamp>, Vec<Hold>);

const FIRST_USER: usize = 3;
const FIRST_EAGER: usize = 1 << 10;

type Verdict<T = ()> = Result<T, &'static str>;

#[derive(Default)]
struct OracleMemory {
    bytes: Vec<u8>,
    /// The bytes, whether they are written, and the tasks after any one of which the access is
    /// over.
    accesses: Vec<(Range<usize>, bool, Vec<Stamp>)>,
}

#[derive(Clone)]
struct Header {
    number: usize,
    post: Task,
    clock: Clock,
    data: Vec<u8>,
    pointer: Option<SpaceOffset>,
    holds: Vec<Hold>,
}

/// One direction of a CPU's channel.
#[derive(Default)]
struct Pipe {
    queue: VecDeque<Header>,
    /// The header last taken, and how much of it has been read.
    held: Option<(Header, usize)>,
    /// By number, the receiver's clock when it freed each header.
    freed: Vec<Option<Clock>>,
    banks: [Option<usize>; 2],
    /// By bank the frames that have been posted, then the one being written.
    frames: [Vec<Hold>; 3],
    frame: Vec<u8>,
}

struct Oracle<'a> {
    recording: &'a Recording,
    lanes: Vec<TaskId>,
    clocks: Vec<Clock>,
    /// By rank, and then as [`key`] numbers them.
    memories: HashMap<(Rank, usize), OracleMemory>,
    bits: HashMap<(Rank, Wire, u32), Bit>,
    pipes: HashMap<(Rank, Rank), Pipe>,
    /// By sender and channel: the accesses of posted writes that no record has followed.
    posted: HashMap<(Rank, Wire), Vec<Hold>>,
}

/// What is wrong with `recording`, if anything.
pub fn judge(recording: &Recording) -> Verdict {
    let lanes: Vec<TaskId> = recording.lanes().map(|(first, _)| first).collect();
    let (count, cluster) = (lanes.len(), &recording.cluster);
    let own = |key| {
        (
            key,
            OracleMemory {
                bytes: vec![0xa4; 2 * cluster.staging_bytes as usize],
                accesses: vec![],
            },
        )
    };
    let mut oracle = Oracle {
        recording,
        lanes,
        clocks: vec![vec![0; count]; count],
        memories: (0..cluster.size())
            .flat_map(|rank| (0..FIRST_USER).map(move |memory| (rank, memory)))
            .map(own)
            .collect(),
        bits: HashMap::new(),
        pipes: HashMap::new(),
        posted: HashMap::new(),
    };
    let (mut ran, mut before) = (0, None);
    while before.replace(ran) != Some(ran) {
        for lane in 0..count {
            ran += u64::from(oracle.step(lane)?);
        }
    }
    require(ran == recording.tasks(), "deadlock")?;
    require(oracle.bits.values().all(|bit| bit.0.is_none()), "left over")?;
    require(oracle.pipes.values().all(|pipe| pipe.queue.is_empty()), "left over")
}

fn require(condition: bool, or: &'static str) -> Verdict {
    condition.then_some(()).ok_or(or)
}

fn merge(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(own, other)| *own = (*own).max(*other));
}

impl Oracle<'_> {
    /// Runs the next task of `lane`, if it can.
    fn step(&mut self, lane: usize) -> Verdict<bool> {
        let (index, tasks) = (self.clocks[lane][lane], self.recording.lane(self.lanes[lane]));
        let Some(&task) = tasks.tasks.get(index as usize) else { return Ok(false) };
        let call = tasks.calls.iter().rposition(|&first| first <= index).unwrap() as u8;
        self.clocks[lane][lane] += 1;
        let has_run = self.run(lane, TaskId { index, call, ..self.lanes[lane] }, task)?;
        self.clocks[lane][lane] -= u32::from(!has_run);
        Ok(has_run)
    }

    fn run(&mut self, lane: usize, at: TaskId, task: Task) -> Verdict<bool> {
        let (rank, recording) = (at.rank(), self.recording);
        let (case, tasks) = (&recording.calls[usize::from(at.call)].case, recording.lane(at));
        let user = |memory| SpaceOffset {
            owner: rank,
            area: Space::User { call: at.call, memory },
            offset: 0,
        };
        let can =
            |peer, rail, what| recording.cluster.capabilities(rank, peer, rail).contains(what);
        // Between calls, the vendor's operators may use a card's staging buffer.
        if recording.cluster.chip().is_some() && matches!(task, Task::Begin | Task::End) {
            for area in [Space::Staging, Space::Mailbox] {
                let whole = SpaceOffset { owner: rank, area, offset: 0 };
                self.access(lane, whole, recording.cluster.staging_bytes, true)?;
            }
        }
        let clock = &mut self.clocks[lane];
        match task {
            Task::Empty => {}
            Task::Begin => {
                let mut memories = case.layout(rank).memories.map(|bytes| vec![0; bytes]);
                case.fill(rank, memories.each_mut().map(|memory| &mut memory[..]));
                for (memory, bytes) in (0..).zip(memories) {
                    let accesses = vec![(0..bytes.len(), true, vec![(lane, at.index + 1)])];
                    self.memories.insert(key(user(memory))?, OracleMemory { bytes, accesses });
                }
            }
            Task::End => {
                let lengths = case.layout(rank).memories;
                let first = self.access(lane, user(0), lengths[0] as u64, true)?.to_vec();
                case.check(rank, [&first, self.access(lane, user(1), lengths[1] as u64, true)?])
                    .or(Err("wrong result"))?;
                self.memories.retain(|&(owner, memory), _| {
                    owner != rank || !(FIRST_USER..FIRST_EAGER).contains(&memory)
                });
            }
            Task::Move(task, rail) => {
                self.transfer(lane, at, task)?;
                let (source, target) = (tasks.sources(task)[0], tasks.targets(task)[0]);
                if target.owner != rank && can(target.owner, rail, Capabilities::POSTED) {
                    let holds =
                        [hold(&mut self.memories, source)?, hold(&mut self.memories, target)?];
                    let wire = Wire::Channel { peer: target.owner, rail };
                    self.posted.entry((rank, wire)).or_default().extend(holds);
                }
            }
            Task::Record(wire, index) | Task::Wait(wire, index) => {
                let is_record = matches!(task, Task::Record(..));
                let name = match wire {
                    Wire::Channel { peer, rail } if is_record => {
                        (peer, Wire::Channel { peer: rank, rail }, index)
                    }
                    _ => (rank, wire, index),
                };
                let (set, cleared, holds) = self.bits.entry(name).or_default();
                require(
                    cleared.is_none_or(|(other, count)| clock[other] >= count),
                    "notify reused",
                )?;
                if is_record {
                    require(set.replace(clock.clone()).is_none(), "notify reused")?;
                    *holds = self.posted.remove(&(rank, wire)).unwrap_or_default();
                } else {
                    let Some(other) = set.take() else { return Ok(false) };
                    merge(clock, &other);
                    *cleared = Some((lane, at.index + 1));
                    let holds = std::mem::take(holds);
                    self.end(&holds, (lane, at.index + 1));
                }
            }
            Task::Post { peer, notify, contents, .. } => {
                let (clock, mut data, mut pointer) = (clock.clone(), vec![], None);
                match contents {
                    Contents::Inline { operand, bytes } => {
                        data =
                            self.load(lane, rank, tasks.operands[operand as usize], bytes.into())?
                    }
                    Contents::At { operand } => pointer = Some(tasks.operands[operand as usize]),
                    Contents::None => {}
                }
                let pipe = self.pipes.entry((rank, peer)).or_default();
                let holds = std::mem::take(&mut pipe.frames[2]);
                if let Notify::Offer(bank) | Notify::Reply(bank) = notify {
                    pipe.banks[bank as usize] = Some(pipe.freed.len());
                    pipe.frames[bank as usize].extend(&holds);
                    data.append(&mut pipe.frame);
                }
                pipe.queue.push_back(Header {
                    number: pipe.freed.len(),
                    post: task,
                    clock,
                    data,
                    pointer,
                    holds,
                });
                pipe.freed.push(None);
            }
            Task::Take { peer, .. } | Task::Free { peer } => {
                let (pipe, takes) = (
                    self.pipes.entry((peer, rank)).or_default(),
                    matches!(task, Task::Take { .. }),
                );
                if takes && pipe.queue.is_empty() {
                    return Ok(false);
                }
                let next = if takes { pipe.queue.pop_front() } else { None };
                if let Some(Header {
                    post: Task::Post { notify, count, .. }, clock: other, ..
                }) = &next
                {
                    require(
                        task == Task::Take { peer, notify: *notify, count: *count },
                        "wrong header",
                    )?;
                    merge(clock, other);
                }
                if let Some((header, read)) =
                    std::mem::replace(&mut pipe.held, next.map(|header| (header, 0)))
                {
                    require(
                        read == header.data.len() || !can(peer, 0, Capabilities::FRAMED),
                        "unread frame",
                    )?;
                    pipe.freed[header.number] = Some(clock.clone());
                    self.end(&header.holds, (lane, at.index + 1));
                }
            }
            Task::Settle { peer, headers } => {
                let freed = &self.pipes.entry((rank, peer)).or_default().freed;
                let Some(Some(other)) = freed.get(headers as usize - 1) else { return Ok(false) };
                merge(clock, other);
            }
            Task::Reclaim { peer, bank } => {
                let pipe = self.pipes.entry((rank, peer)).or_default();
                match pipe.banks[usize::from(bank)].map(|number| &pipe.freed[number]) {
                    Some(None) => return Ok(false),
                    Some(Some(other)) if !can(peer, 0, Capabilities::FRAMED) => merge(clock, other),
                    _ => {}
                }
                let holds = std::mem::take(&mut pipe.frames[usize::from(bank)]);
                self.end(&holds, (lane, at.index + 1));
            }
        }
        Ok(true)
    }

    fn end(&mut self, holds: &[Hold], by: Stamp) {
        for (key, access) in holds {
            self.memories
                .get_mut(key)
                .into_iter()
                .for_each(|memory| memory.accesses[*access].2.push(by));
        }
    }

    fn transfer(&mut self, lane: usize, at: TaskId, task: Move) -> Verdict {
        let (tasks, case) =
            (self.recording.lane(at), &self.recording.calls[usize::from(at.call)].case);
        let load = |&source| Ok((source, self.load(lane, at.rank(), source, task.bytes)?));
        let sources = tasks.sources(task).iter().map(load).collect::<Verdict<Vec<_>>>()?;
        let (mut result, unit) = (sources[0].1.clone(), case.data_type.size() as usize);
        for start in (0..result.len()).step_by(unit).filter(|_| sources.len() > 1) {
            let values = sources.iter().map(|(_, data)| value::read(&data[start..start + unit]));
            value::write(
                &mut result[start..start + unit],
                value::reduce(case.data_type, case.op, values),
            );
        }
        for &target in tasks.targets(task) {
            if target.area == Space::Outgoing {
                let pipe = self.pipes.entry((at.rank(), target.owner)).or_default();
                require(target.offset == pipe.frame.len() as u64, "a gap in a frame")?;
                pipe.frame.extend(&result);
                pipe.frames[2].push(hold(&mut self.memories, sources[0].0)?);
            } else {
                self.access(lane, target, task.bytes, true)?.copy_from_slice(&result);
            }
        }
        Ok(())
    }

    fn load(
        &mut self,
        lane: usize,
        rank: Rank,
        source: SpaceOffset,
        bytes: u64,
    ) -> Verdict<Vec<u8>> {
        if source.area != Space::Announced {
            return Ok(self.access(lane, source, bytes, false)?.to_vec());
        }
        let is_tcp = self.recording.cluster.is_tcp(rank, source.owner);
        let (header, read) =
            self.pipes.entry((source.owner, rank)).or_default().held.as_mut().ok_or("no offer")?;
        if let Some(start) = header.pointer {
            return self.load(
                lane,
                rank,
                SpaceOffset { offset: start.offset + source.offset, ..start },
                bytes,
            );
        }
        let range = source.offset as usize..(source.offset + bytes) as usize;
        require(std::mem::replace(read, range.end) == range.start || !is_tcp, "a gap in a frame")?;
        Ok(header.data.get(range).ok_or("out of range")?.to_vec())
    }

    fn access(
        &mut self,
        lane: usize,
        operand: SpaceOffset,
        bytes: u64,
        writes: bool,
    ) -> Verdict<&mut [u8]> {
        if let Space::Eager { .. } = operand.area {
            let memory = self.memories.entry(key(operand)?).or_default();
            memory.bytes.resize(self.recording.cluster.eager_bytes as usize, 0xa4);
        }
        let (memory, clock) =
            (self.memories.get_mut(&key(operand)?).ok_or("outside its call")?, &self.clocks[lane]);
        let range = operand.offset as usize..(operand.offset + bytes) as usize;
        for (other, wrote, ends) in &memory.accesses {
            let clashes =
                (writes || *wrote) && other.start.max(range.start) < other.end.min(range.end);
            require(!clashes || ends.iter().any(|&(by, count)| clock[by] >= count), "race")?;
        }
        memory.accesses.push((range.clone(), writes, vec![(lane, clock[lane])]));
        memory.bytes.get_mut(range).ok_or("out of range")
    }
}

/// Makes the latest access to the memory of `operand` last until it is ended.
fn hold(
    memories: &mut HashMap<(Rank, usize), OracleMemory>,
    operand: SpaceOffset,
) -> Verdict<Hold> {
    let key = key(operand)?;
    let accesses = &mut memories.get_mut(&key).ok_or("outside its call")?.accesses;
    accesses.last_mut().unwrap().2.clear();
    Ok((key, accesses.len() - 1))
}

fn key(SpaceOffset { owner, area, .. }: SpaceOffset) -> Verdict<(Rank, usize)> {
    match area {
        Space::Staging => Ok((owner, 0)),
        Space::Mailbox => Ok((owner, 1)),
        Space::Signatures => Ok((owner, 2)),
        Space::User { call, memory } => {
            Ok((owner, FIRST_USER + 2 * usize::from(call) + usize::from(memory)))
        }
        Space::Eager { peer, number } => {
            let (low, high) = (owner.min(peer.into()), owner.max(peer.into()));
            Ok((low, FIRST_EAGER + 256 * high as usize + usize::from(number)))
        }
        _ => Err("out of range"),
    }
}
