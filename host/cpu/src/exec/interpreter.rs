//! A rank's channels in one plane, and the loop that plays a list on them.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{null_mut, slice_from_raw_parts};
use std::time::{Duration, Instant};

use oxccl_device::arithmetic::Operands;
use oxccl_plan::{Error, Traffic};
use oxccl_shared::{Rank, ResourceContext};

use super::ExecContext;
use super::commands::{Command, CommandList, Operand, PayloadOperand, base};
use super::float_mode::in_default_float_mode;
use super::kernels::{self, Kernels, Pair};
use crate::bootstrap::Membership;
use crate::health::DIED;
use crate::os::ArenaOffset;
use crate::transport::shm::{ChannelHeader, ChannelPayload, Envelope, Plane, ShmTransport};
use crate::transport::tcp::Wires;
use crate::transport::{Effort, Stop, spin};

/// What a list is played with: the parts of a call that may change from launch to launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bindings {
    /// Its count is set by each task.
    pub envelope: Envelope,
    /// The input, then the output.
    pub buffers: [*mut u8; 2],
    /// Where they are in library memory, if they are.
    pub locations: [ArenaOffset; 2],
    /// How far this rank shifts its staging buffer, so that slots start where the caller's buffers
    /// do within a cache line. Then no copy between them splits a line on either side.
    pub skew: u8,
}

/// One rank's end of one plane.
#[derive(Debug)]
pub(crate) struct Transports {
    pub(super) plane: Plane,
    pub(super) kernels: Kernels,
    pub(super) resources: ResourceContext,
    /// The same with its tail, as words so that it is aligned.
    pub(super) context: Box<[u64]>,
    /// The connections to other hosts, if there are any.
    pub(super) wires: Option<Box<Wires>>,
    links: Box<[ShmTransport]>,
    /// By the numbers in [`base`].
    pub(super) bases: Box<[*mut u8]>,
    /// The addresses of a fold's operands.
    scratch: Box<[*mut u8]>,
    /// The peers whose own buffers the next move reads.
    lenders: Vec<Rank>,
}

impl Transports {
    /// # Safety
    ///
    /// Made once for each traffic of a membership, and not used after that is dropped.
    pub unsafe fn new(membership: &Membership, traffic: Traffic) -> Self {
        let (segment, rank, size) = (&membership.segment, membership.rank, membership.size());
        let plane = Plane::new(size, traffic);
        // SAFETY: the caller's promise.
        let link = |peer| unsafe { ShmTransport::new(segment, &plane, rank, peer) };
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

    /// The most that crosses in a flag to `peer`, unless that is on another host.
    pub fn inline_bytes(&self, peer: Rank) -> Option<usize> {
        let is_remote = self.wires.as_ref().is_some_and(|wires| wires.reaches(peer));
        (!is_remote).then_some(self.resources.inline_bytes as usize)
    }

    /// Whether a flag can be posted at once to `peer`, which is on this host.
    #[inline(always)]
    pub fn has_room(&mut self, peer: Rank) -> bool {
        self.links[peer as usize].channel.has_room()
    }

    /// As [`Wires::linger`].
    pub fn linger(&self, start: Instant, patience: Duration) {
        self.wires.iter().for_each(|wires| wires.linger(start, patience));
    }

    /// Plays the commands `rest` of `list`, and takes off those that it has played.
    ///
    /// # Safety
    ///
    /// The list was recorded for this plane, from a plan that the frame's buffers fit.
    #[inline(always)]
    pub(super) unsafe fn play(
        &mut self,
        context: &mut ExecContext,
        list: &CommandList,
        rest: &mut Range<usize>,
        frame: &Bindings,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        [*self.base(base::INPUT), *self.base(base::OUTPUT)] = frame.buffers;
        let rank = context.membership.rank;
        *self.base(base::staging(rank)) = self.link(rank).staging.wrapping_add(frame.skew.into());
        for task in &list.commands[rest.clone()] {
            match *task {
                Command::Post { peer, bank, count, ref load } => {
                    let flag = ChannelHeader {
                        envelope: Envelope { count, ..frame.envelope },
                        cargo: self.cargo(context, peer, load, frame),
                        skew: frame.skew,
                    };
                    // SAFETY: the plan keeps inline data within a slot.
                    unsafe { self.link(peer).post(context, flag, bank, effort.spins) }?;
                }
                Command::Take { peer, count } => {
                    self.take(context, peer, Envelope { count, ..frame.envelope }, effort.spins)?
                }
                Command::Release { peer } => self.link(peer).release(context),
                Command::Reclaim { peer, bank } => self.link(peer).reclaim(bank, effort.spins)?,
                Command::Settle { first, end } => {
                    for peer in first..end {
                        self.link(peer).settle(effort.spins)?;
                    }
                }
                Command::NetworkCommand(task) => {
                    // SAFETY: the caller's promise.
                    let bytes = unsafe { self.stream(task, list, &frame.envelope) }?;
                    rest.start += 1;
                    effort.bytes = effort.bytes.checked_sub(bytes).ok_or(Stop::Spent)?;
                    continue;
                }
                Command::Copy { first, is_double, bytes, streaming } => {
                    let pair = self.pair(list, first);
                    // SAFETY: the caller's promise.
                    unsafe {
                        self.copy(
                            pair,
                            is_double.then(|| self.pair(list, first + 2)),
                            bytes,
                            streaming,
                        )
                    };
                    self.moved(context, bytes, rest, effort)?;
                    continue;
                }
                Command::Pack { peer, first, bytes, streaming } => {
                    let (source, slot) = self.pair(list, first);
                    let parcel = self.link(peer).parcels.open(source, bytes);
                    let (target, is_warm) = parcel.unwrap_or((slot, false));
                    let streaming = streaming && !is_warm;
                    // SAFETY: the caller's promise. The recorder saw that it fits a parcel.
                    unsafe { self.copy((source, target), None, bytes, streaming) };
                    self.moved(context, bytes, rest, effort)?;
                    continue;
                }
                Command::Fold { kernel, first, sources, targets, bytes, streaming } => {
                    let operands = &list.operands[first as usize..][..(sources + targets) as usize];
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
                        let operands = &Operands { sources, targets, bytes, streaming };
                        in_default_float_mode(move || kernel(operands));
                    }
                    if streaming {
                        kernels::finish_streaming();
                    }
                    self.moved(context, bytes, rest, effort)?;
                    continue;
                }
            }
            rest.start += 1;
        }
        Ok(())
    }

    // These serve `play` alone, whose list names only this plane's ranks. Checking that again
    // would cost a tenth of a small call.

    #[inline(always)]
    fn link(&mut self, peer: Rank) -> &mut ShmTransport {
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

    /// The list's operand `first`, and the next.
    #[inline(always)]
    fn pair(&self, list: &CommandList, first: u32) -> Pair {
        let [source, target] =
            [first, first + 1].map(|at| self.address(list.operands[at as usize]));
        (source, target)
    }

    /// # Safety
    ///
    /// Every operand has `bytes`. A pair's two are apart, and any other two the same or apart.
    #[inline(always)]
    unsafe fn copy(&self, first: Pair, second: Option<Pair>, bytes: usize, streaming: bool) {
        // SAFETY: the caller's promise.
        unsafe {
            match second {
                Some(second) => (self.kernels.copy_both)([first, second], bytes, streaming),
                None => (self.kernels.copy)(first, bytes, streaming),
            }
        }
        if streaming {
            kernels::finish_streaming();
        }
    }

    #[inline(always)]
    fn cargo(
        &mut self,
        context: &ExecContext,
        peer: Rank,
        load: &PayloadOperand,
        frame: &Bindings,
    ) -> ChannelPayload {
        match *load {
            PayloadOperand::Inline(operand, bytes) => {
                ChannelPayload::Inline(slice_from_raw_parts(self.address(operand), bytes as usize))
            }
            PayloadOperand::At(Operand { base: base @ (base::INPUT | base::OUTPUT), offset }) => {
                let buffer = frame.locations[base as usize];
                ChannelPayload::ZeroCopy(ArenaOffset { offset: buffer.offset + offset, ..buffer })
            }
            PayloadOperand::At(slot) => match self.link(peer).parcels.outgoing {
                Some(parcel) => ChannelPayload::EagerBuffer(parcel),
                None => ChannelPayload::Staged(
                    self.address(slot).addr() - context.membership.segment.at(0).addr(),
                ),
            },
        }
    }

    #[inline(always)]
    fn take(
        &mut self,
        context: &mut ExecContext,
        peer: Rank,
        expected: Envelope,
        spins: u32,
    ) -> Result<(), Stop> {
        let channel = &self.link(peer).channel;
        let ChannelHeader { envelope: found, cargo, skew } = spin(spins, peer, || channel.peek())?;
        if found != expected {
            return Err(Stop::unexpected(peer, expected, found));
        }
        *self.base(base::staging(peer)) = self.link(peer).staging.wrapping_add(skew.into());
        *self.base(base::announced(peer)) = match cargo {
            ChannelPayload::Inline(data) => data.cast::<u8>().cast_mut(),
            ChannelPayload::Staged(offset) => context.membership.segment.at(offset),
            ChannelPayload::EagerBuffer(parcel) => {
                let parcels = &mut self.link(peer).parcels;
                parcels.incoming = Some(parcel);
                parcels.address(parcel)
            }
            ChannelPayload::ZeroCopy(location) => {
                let address = borrow(context, peer, location)?;
                self.lenders.push(peer);
                address
            }
        };
        let link = self.link(peer);
        // SAFETY: the flag has come.
        unsafe { link.channel.take() };
        // That freed a slot, which the peer may be waiting for.
        link.ring(context);
        Ok(())
    }

    /// Ends a move: checks that what it read was still on loan, and counts it against the effort.
    #[inline(always)]
    fn moved(
        &mut self,
        context: &ExecContext,
        bytes: usize,
        rest: &mut Range<usize>,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        while let Some(peer) = self.lenders.pop() {
            if !context.membership.segment.status(peer).still_lends() {
                return Err(Stop::withdrawn(peer, "gave up"));
            } else if context.borrowed.has_died(peer) {
                return Err(Stop::withdrawn(peer, DIED));
            }
        }
        rest.start += 1;
        effort.bytes = effort.bytes.checked_sub(bytes).ok_or(Stop::Spent)?;
        Ok(())
    }
}

fn borrow(context: &mut ExecContext, peer: Rank, location: ArenaOffset) -> Result<*mut u8, Stop> {
    match context.borrowed.address(&context.membership.segment, peer, location) {
        Ok(address) => address.ok_or(Stop::blocked(peer)),
        Err(error) => Err(Stop::Failed(Error::system(
            context.membership.rank,
            &format!("map rank {peer}'s memory"),
            error,
        ))),
    }
}
