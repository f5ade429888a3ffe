//! A rank's channels in one plane, and the loop that plays a tape on them.

#![allow(unsafe_code)]

use std::hint::spin_loop;
use std::ops::Range;
use std::ptr::{NonNull, null_mut, slice_from_raw_parts};

use oxccl_device::arithmetic::Operands;
use oxccl_shared::{Rank, ResourceContext};

use super::Node;
use super::kernels::{self, Kernels};
use super::tape::{Load, Operand, Tape, Task, base};
use crate::net::Wires;
use crate::os::Location;
use crate::shm::{Cargo, Channel, Envelope, Flag, Member, Plane, Traffic};
use crate::{ErrorKind, Fault, Membership};

/// How much one attempt at progress may do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    /// Looks at a flag that has not come.
    pub spins: u32,
    /// Bytes to move, give or take the last move.
    pub bytes: usize,
}

/// Why a call could not be played to its end. Each payload is one word, so it returns in registers.
#[derive(Debug)]
pub(crate) enum Stop {
    /// The effort is spent.
    Spent,
    /// It needs something of the peer of this rank.
    Blocked(usize),
    Unexpected(Box<Surprise>),
    Failed(Box<Fault>),
}

/// A peer's next flag is not the one expected.
#[derive(Debug)]
pub(crate) struct Surprise {
    pub peer: Rank,
    pub expected: Envelope,
    pub found: Envelope,
}

impl Stop {
    #[inline(always)]
    pub fn blocked(peer: Rank) -> Self {
        Self::Blocked(peer as usize)
    }

    #[cold]
    pub fn unexpected(peer: Rank, expected: Envelope, found: Envelope) -> Self {
        Self::Unexpected(Box::new(Surprise { peer, expected, found }))
    }

    #[cold]
    fn withdrawn(peer: Rank) -> Self {
        let message = format!("rank {peer} gave up while its buffer was being read");
        Self::Failed(Fault::new(ErrorKind::PeerLost, peer, message))
    }
}

/// What a tape is played with: the parts of a call that may change from launch to launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    /// Its count is set by each task.
    pub envelope: Envelope,
    /// The input, then the output.
    pub buffers: [*mut u8; 2],
    /// Where they are in library memory, if they are.
    pub locations: [Location; 2],
    /// How far this rank shifts its staging buffer, so that slots start where the caller's buffers
    /// do within a cache line. Then no copy between them splits a line on either side.
    pub skew: u8,
}

#[derive(Debug)]
struct Link {
    channel: Channel,
    /// The peer's place on the board.
    member: NonNull<Member>,
    /// The peer's staging buffer, before its skew.
    staging: *mut u8,
    /// The flag last posted for each bank, and whether it lent the caller's memory.
    banks: [(u32, bool); 2],
    /// The last flag that pointed into staging and was reclaimed, while it may not be freed yet.
    owed: Option<u32>,
}

impl Link {
    #[inline(always)]
    fn await_release(&mut self, peer: Rank, number: u32, spins: u32) -> Result<(), Stop> {
        spin(spins, peer, || self.channel.is_released(number).then_some(()))
    }

    #[inline(always)]
    fn ring(&self, node: &mut Node) {
        // SAFETY: links are not used after their segment is gone.
        if unsafe { self.member.as_ref() }.bell.ring() {
            node.woke_peer = true;
        }
    }
}

/// One rank's end of one plane.
#[derive(Debug)]
pub(crate) struct Links {
    pub(super) plane: Plane,
    pub(super) kernels: Kernels,
    pub(super) resources: ResourceContext,
    /// The same with its tail, as words so that it is aligned.
    pub(super) context: Box<[u64]>,
    /// The connections to other hosts, if there are any.
    pub(super) wires: Option<Box<Wires>>,
    links: Box<[Link]>,
    /// By the numbers in [`base`].
    pub(super) bases: Box<[*mut u8]>,
    /// The addresses of a fold's operands.
    scratch: Box<[*mut u8]>,
    /// The peers whose own buffers the next move reads.
    lenders: Vec<Rank>,
}

impl Links {
    /// # Safety
    ///
    /// Made once for each traffic of a membership, and not used after that is dropped.
    pub unsafe fn new(membership: &Membership, traffic: Traffic) -> Self {
        let (segment, rank, size) = (&membership.segment, membership.rank, membership.size());
        let plane = Plane::new(size, traffic);
        let link = |peer| {
            // SAFETY: the caller's promise.
            let channel = unsafe { segment.channel(&plane, rank, peer) };
            Link {
                channel,
                member: segment.member(peer).into(),
                staging: segment.at(plane.column(peer)),
                banks: [(0, false); 2],
                owed: None,
            }
        };
        let mut bases = vec![null_mut(); base::staging(size) as usize];
        // A custom schedule may read a peer's staging before any flag has come from it.
        for peer in 0..size {
            bases[base::staging(peer) as usize] = segment.at(plane.column(peer));
        }
        let wires = membership.relay.clone().map(|group| Wires::new(group, rank, size, traffic));
        Self {
            context: plane.context(|peer| wires.as_ref().is_some_and(|wires| wires.reaches(peer))),
            wires: wires.map(Box::new),
            plane,
            kernels: kernels::select(),
            resources: plane.resources(),
            links: (0..size).map(link).collect(),
            bases: bases.into(),
            scratch: vec![null_mut(); 2 * size as usize].into(),
            lenders: Vec::with_capacity(size as usize),
        }
    }

    /// The envelope of the next flag from `peer`.
    pub fn peek(&mut self, peer: Rank, spins: u32) -> Result<Envelope, Stop> {
        if let Some(wires) = self.wires.as_mut().filter(|wires| wires.reaches(peer)) {
            return wires.peek(peer);
        }
        let channel = &self.links[peer as usize].channel;
        Ok(spin(spins, peer, || channel.peek())?.envelope)
    }

    /// Plays the tasks `rest` of `tape`, and takes off those that it has played.
    ///
    /// # Safety
    ///
    /// The tape was recorded for this plane, from a plan that the frame's buffers fit.
    #[inline(always)]
    pub(super) unsafe fn play(
        &mut self,
        node: &mut Node,
        tape: &Tape,
        rest: &mut Range<usize>,
        frame: &Frame,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        [*self.base(base::INPUT), *self.base(base::OUTPUT)] = frame.buffers;
        let rank = node.membership.rank;
        *self.base(base::staging(rank)) = self.link(rank).staging.wrapping_add(frame.skew.into());
        for task in &tape.tasks[rest.clone()] {
            match *task {
                Task::Post { peer, bank, count, ref load } => {
                    let flag = Flag {
                        envelope: Envelope { count, ..frame.envelope },
                        cargo: self.cargo(node, load, frame),
                        skew: frame.skew,
                    };
                    let link = self.link(peer);
                    spin(effort.spins, peer, || link.channel.has_room().then_some(()))?;
                    // SAFETY: there is room, and the plan keeps inline data within a slot.
                    let number = unsafe { link.channel.post(flag) };
                    if let Some(bank) = bank {
                        link.banks[usize::from(bank & 1)] =
                            (number, matches!(flag.cargo, Cargo::Lent(_)));
                    }
                    // Forgotten once its slot is reused, so that its number cannot come round again.
                    if link.owed == Some(number.wrapping_sub(Channel::SLOTS)) {
                        link.owed = None;
                    }
                    link.ring(node);
                }
                Task::Take { peer, count } => {
                    self.take(node, peer, Envelope { count, ..frame.envelope }, effort.spins)?
                }
                Task::Release { peer } => {
                    let link = self.link(peer);
                    link.channel.release();
                    link.ring(node);
                }
                Task::Reclaim { peer, bank } => {
                    let link = self.link(peer);
                    match link.banks[usize::from(bank & 1)] {
                        (number, true) => link.await_release(peer, number, effort.spins)?,
                        (number, false) => link.owed = Some(number),
                    }
                }
                Task::Settle { first, end } => {
                    for peer in first..end {
                        let link = self.link(peer);
                        if let Some(number) = link.owed {
                            link.await_release(peer, number, effort.spins)?;
                            link.owed = None;
                        }
                    }
                }
                Task::Stream(task) => {
                    // SAFETY: the caller's promise.
                    let bytes = unsafe { self.stream(task, tape, &frame.envelope) }?;
                    rest.start += 1;
                    effort.bytes = effort.bytes.checked_sub(bytes).ok_or(Stop::Spent)?;
                    continue;
                }
                Task::Copy { first, is_double, bytes, streaming } => {
                    let pair = |at: u32| {
                        let [source, target] =
                            [at, at + 1].map(|at| self.address(tape.operands[at as usize]));
                        (source.cast_const(), target)
                    };
                    // SAFETY: the plan keeps every operand within its buffer, a pair's two apart,
                    // and any other two the same or apart.
                    unsafe {
                        if is_double {
                            (self.kernels.copy_both)(
                                [pair(first), pair(first + 2)],
                                bytes,
                                streaming,
                            );
                        } else {
                            (self.kernels.copy)(pair(first), bytes, streaming);
                        }
                    }
                    if streaming {
                        kernels::finish_streaming();
                    }
                    self.moved(node, bytes, rest, effort)?;
                    continue;
                }
                Task::Fold { kernel, first, sources, targets, bytes, streaming } => {
                    let operands = &tape.operands[first as usize..][..(sources + targets) as usize];
                    let pair;
                    let addresses = if let &[a, b, target] = operands {
                        // Two ranks, with no loop.
                        pair = [self.address(a), self.address(b), self.address(target)];
                        &pair[..]
                    } else {
                        for (index, &operand) in operands.iter().enumerate() {
                            self.scratch[index] = self.address(operand);
                        }
                        &self.scratch[..operands.len()]
                    };
                    let (from, targets) = addresses.split_at(sources as usize);
                    // SAFETY: the two kinds of pointer have one layout. The plan keeps every
                    // operand within its buffer, and any two the same or apart.
                    unsafe {
                        let sources = std::slice::from_raw_parts(from.as_ptr().cast(), from.len());
                        kernel(&Operands { sources, targets, bytes, streaming });
                    }
                    if streaming {
                        kernels::finish_streaming();
                    }
                    self.moved(node, bytes, rest, effort)?;
                    continue;
                }
            }
            rest.start += 1;
        }
        Ok(())
    }

    // These three serve `play` alone, whose tape names only this plane's ranks. Checking that again
    // would cost a tenth of a small call.

    #[inline(always)]
    fn link(&mut self, peer: Rank) -> &mut Link {
        // SAFETY: see above.
        unsafe { self.links.get_unchecked_mut(peer as usize) }
    }

    #[inline(always)]
    fn base(&mut self, base: u32) -> &mut *mut u8 {
        // SAFETY: see above.
        unsafe { self.bases.get_unchecked_mut(base as usize) }
    }

    #[inline(always)]
    fn address(&self, operand: Operand) -> *mut u8 {
        // SAFETY: see above.
        unsafe { self.bases.get_unchecked(operand.base as usize) }.wrapping_add(operand.offset)
    }

    #[inline(always)]
    fn cargo(&self, node: &Node, load: &Load, frame: &Frame) -> Cargo {
        match *load {
            Load::Inline(operand, bytes) => {
                Cargo::Inline(slice_from_raw_parts(self.address(operand), bytes as usize))
            }
            Load::At(Operand { base: base @ (base::INPUT | base::OUTPUT), offset }) => {
                let buffer = frame.locations[base as usize];
                Cargo::Lent(Location { offset: buffer.offset + offset, ..buffer })
            }
            Load::At(slot) => {
                Cargo::Staged(self.address(slot).addr() - node.membership.segment.at(0).addr())
            }
        }
    }

    #[inline(always)]
    fn take(
        &mut self,
        node: &mut Node,
        peer: Rank,
        expected: Envelope,
        spins: u32,
    ) -> Result<(), Stop> {
        let channel = &self.link(peer).channel;
        let Flag { envelope: found, cargo, skew } = spin(spins, peer, || channel.peek())?;
        if found != expected {
            return Err(Stop::unexpected(peer, expected, found));
        }
        *self.base(base::staging(peer)) = self.link(peer).staging.wrapping_add(skew.into());
        *self.base(base::announced(peer)) = match cargo {
            Cargo::Inline(data) => data.cast::<u8>().cast_mut(),
            Cargo::Staged(offset) => node.membership.segment.at(offset),
            Cargo::Lent(location) => {
                let address = borrow(node, peer, location)?;
                self.lenders.push(peer);
                address
            }
        };
        let link = self.link(peer);
        // SAFETY: the flag has come.
        unsafe { link.channel.take() };
        // That freed a slot, which the peer may be waiting for.
        link.ring(node);
        Ok(())
    }

    /// Ends a move: checks that what it read was still on loan, and counts it against the effort.
    #[inline(always)]
    fn moved(
        &mut self,
        node: &Node,
        bytes: usize,
        rest: &mut Range<usize>,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        while let Some(peer) = self.lenders.pop() {
            if !node.membership.segment.member(peer).still_lends() {
                return Err(Stop::withdrawn(peer));
            }
        }
        rest.start += 1;
        effort.bytes = effort.bytes.checked_sub(bytes).ok_or(Stop::Spent)?;
        Ok(())
    }
}

fn borrow(node: &mut Node, peer: Rank, location: Location) -> Result<*mut u8, Stop> {
    match node.borrowed.address(&node.membership.segment, peer, location) {
        Ok(address) => address.ok_or(Stop::blocked(peer)),
        Err(error) => Err(Stop::Failed(Fault::system(
            node.membership.rank,
            &format!("map rank {peer}'s memory"),
            error,
        ))),
    }
}

/// Looks for something that `peer` provides, up to `spins` times more.
#[inline(always)]
fn spin<T>(mut spins: u32, peer: Rank, mut look: impl FnMut() -> Option<T>) -> Result<T, Stop> {
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        spins = spins.checked_sub(1).ok_or(Stop::blocked(peer))?;
        spin_loop();
    }
}
