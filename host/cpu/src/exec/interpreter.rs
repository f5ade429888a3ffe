//! The loop that runs a command list.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{null_mut, slice_from_raw_parts};

use oxccl_shared::Rank;

use super::commands::{Command, CommandList, CommandOperand, FrameAccess, PayloadOperand, base};
use super::kernels::{self, Kernels, Pair};
use super::mover::{Fold, Mover};
use super::transports::Transports;
use super::{ExecContext, PlanRunner};
use crate::os::ArenaOffset;
use crate::transport::shm::ShmTransport;
use crate::transport::{Departure, Effort, Envelope, SendBuffer, Source, Stop, Transport};

/// What a command list leaves open: the parts of a call that change from launch to launch.
#[derive(Debug, Default)]
pub(super) struct Bindings {
    /// Each command sets its own count.
    pub envelope: Envelope,
    /// The input, then the output.
    pub buffers: [*mut u8; 2],
    /// Where those are in library memory, if they are.
    pub arena_offsets: [ArenaOffset; 2],
    /// How far this rank shifts its staging buffer, so that slots start where the caller's buffers
    /// do within a cache line. Then no copy between them splits a line on either side.
    pub skew: u8,
    pub mover: Mover,
}

/// Runs the command lists of one kind of traffic.
#[derive(Debug)]
pub(super) struct Interpreter {
    pub transports: Transports,
    pub kernels: Kernels,
    rank: Rank,
    /// By the numbers in [`base`].
    bases: Box<[*mut u8]>,
    /// The addresses of a fold's operands.
    scratch: Box<[*mut u8]>,
    /// The peers whose own buffers the next move reads.
    zero_copy_peers: Vec<Rank>,
}

/// The commands that a runner has left are those of the call that it has bound, recorded for its
/// context. That call borrows its buffers until it has ended.
impl PlanRunner {
    /// Runs the commands that are left in the window.
    #[inline(always)]
    pub(super) fn run_commands(
        &mut self,
        context: &mut ExecContext,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        let interpreter = &mut context.interpreters[self.traffic as usize];
        if !self.is_local {
            return self.run_across_hosts(interpreter, effort);
        }
        // SAFETY: the commands fit the bound call, and name only peers on this host.
        unsafe {
            interpreter.run(
                Interpreter::shm,
                &self.cache.list,
                &mut self.rest,
                &self.bindings,
                effort,
            )
        }
    }

    /// If the call has to stop, its frames are kept moving, and their bytes count as progress.
    #[inline(never)]
    fn run_across_hosts(
        &mut self,
        interpreter: &mut Interpreter,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        let (list, rest, bindings) = (&self.cache.list, &mut self.rest, &self.bindings);
        // SAFETY: the commands fit the bound call.
        let outcome = unsafe {
            interpreter.run(|one, peer| one.transports.any(peer), list, rest, bindings, effort)
        };
        if let Err(Stop::Blocked(_) | Stop::Spent) = outcome {
            self.steps += u64::from(interpreter.transports.flush()?);
        }
        outcome
    }
}

impl Interpreter {
    pub fn new(rank: Rank, transports: Transports) -> Self {
        let size = transports.shm.len();
        // A custom schedule may read a peer's staging before any header has come from that peer.
        let of_peers = transports.shm.iter().flat_map(|peer| [peer.staging, null_mut()]);
        let bases = [null_mut(); 2].into_iter().chain(of_peers).collect();
        let (scratch, zero_copy_peers) =
            (vec![null_mut(); 2 * size].into(), Vec::with_capacity(size));
        Self { transports, kernels: kernels::select(), rank, bases, scratch, zero_copy_peers }
    }

    /// Runs the commands `rest` of `list` on each peer's `transport`, and takes those that have
    /// finished off `rest`.
    ///
    /// # Safety
    ///
    /// The list was recorded for these transports, from a plan that the bound buffers fit. Those
    /// stay valid until the list has finished or is given up. A plan keeps every operand within its
    /// buffer, and any two the same or apart.
    #[inline(always)]
    unsafe fn run<T: Transport + ?Sized>(
        &mut self,
        transport: impl Fn(&mut Self, Rank) -> &mut T,
        list: &CommandList,
        rest: &mut Range<usize>,
        bindings: &Bindings,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        [*self.base(base::INPUT), *self.base(base::OUTPUT)] = bindings.buffers;
        self.shift_staging(self.rank, bindings.skew);
        for command in &list.commands[rest.clone()] {
            match *command {
                Command::Post { peer, bank, count, ref payload } => {
                    let envelope = Envelope { count, ..bindings.envelope };
                    let (source, skew) = (self.source(payload, bindings), bindings.skew);
                    let header = Departure { envelope, source, skew };
                    transport(self, peer).post(header, bank, effort.spins)?;
                }
                Command::Take { peer, count } => {
                    let expected = Envelope { count, ..bindings.envelope };
                    let arrival = transport(self, peer).take(expected, effort.spins)?;
                    self.shift_staging(peer, arrival.skew);
                    *self.base(base::announced(peer)) = arrival.payload;
                    if arrival.is_zero_copy {
                        self.zero_copy_peers.push(peer);
                    }
                }
                Command::Release { peer } => transport(self, peer).release(),
                Command::Reclaim { peer, bank } => {
                    transport(self, peer).reclaim(bank, effort.spins)?
                }
                Command::Settle { first, end } => {
                    for peer in first..end {
                        self.shm(peer).settle(effort.spins)?;
                    }
                }
                Command::Frame { peer, access, first, bytes } => {
                    let moved =
                        self.access_frame(peer, access, list.operands[first as usize], bytes)?;
                    rest.start += 1;
                    effort.spend(moved)?;
                    continue;
                }
                Command::Copy { first, is_double, bytes, target } => {
                    let second = is_double.then(|| self.pair(list, first + 2));
                    let pairs = (self.pair(list, first), second);
                    // SAFETY: the plan gives each operand `bytes`, and keeps a source apart from
                    // its target.
                    unsafe { bindings.mover.copy(&self.kernels, pairs, bytes, target) };
                    self.end_move(bytes, rest, effort)?;
                    continue;
                }
                Command::Pack { peer, first, bytes } => {
                    let ((source, slot), mover) = (self.pair(list, first), &bindings.mover);
                    let eager = self.shm(peer).eager.open(source, bytes);
                    let (place, is_cached) = eager.unwrap_or((slot, false));
                    let target = mover.packing(is_cached);
                    // SAFETY: as for a copy, and the recorder has checked that the bytes fit an
                    // eager buffer.
                    unsafe { mover.copy(&self.kernels, ((source, place), None), bytes, target) };
                    self.end_move(bytes, rest, effort)?;
                    continue;
                }
                Command::Fold { kernel, first, sources, targets, bytes, target } => {
                    let operands = &list.operands[first as usize..][..(sources + targets) as usize];
                    let mut three;
                    let addresses = if let &[a, b, target] = operands {
                        // Two ranks need no loop.
                        three = [self.address(a), self.address(b), self.address(target)];
                        &mut three[..]
                    } else {
                        for (index, &operand) in operands.iter().enumerate() {
                            self.scratch[index] = self.address(operand);
                        }
                        &mut self.scratch[..operands.len()]
                    };
                    let fold = Fold { kernel, addresses, sources: sources as usize };
                    // SAFETY: the plan gives each operand `bytes`, and keeps any two the same or
                    // apart.
                    unsafe { bindings.mover.fold(fold, bytes, target) };
                    self.end_move(bytes, rest, effort)?;
                    continue;
                }
            }
            rest.start += 1;
        }
        Ok(())
    }
}

/// These are private parts of `run`, and are given only what its list holds. To check that list's
/// ranks and bases again would cost a tenth of a small call.
impl Interpreter {
    #[inline(always)]
    fn shm(&mut self, peer: Rank) -> &mut ShmTransport {
        // SAFETY: the list names only ranks of the communicator.
        unsafe { self.transports.shm.get_unchecked_mut(peer as usize) }
    }

    #[inline(always)]
    fn base(&mut self, base: u32) -> &mut *mut u8 {
        // SAFETY: there are two bases for each rank of the communicator.
        unsafe { self.bases.get_unchecked_mut(base as usize) }
    }

    #[inline(always)]
    fn address(&self, operand: CommandOperand) -> *mut u8 {
        // SAFETY: there are two bases for each rank of the communicator.
        unsafe { self.bases.get_unchecked(operand.base as usize) }.wrapping_add(operand.offset)
    }

    #[inline(always)]
    fn shift_staging(&mut self, rank: Rank, skew: u8) {
        *self.base(base::staging(rank)) = self.shm(rank).staging.wrapping_add(skew.into());
    }

    /// The addresses of the list's operand `first`, and of the next.
    #[inline(always)]
    fn pair(&self, list: &CommandList, first: u32) -> Pair {
        let [source, target] =
            [first, first + 1].map(|at| self.address(list.operands[at as usize]));
        (source, target)
    }

    #[inline(always)]
    fn send_buffer(&self, operand: CommandOperand, bytes: usize) -> SendBuffer {
        // SAFETY: the plan keeps the operand within its buffer, and reclaims its header before
        // anything writes there or the call ends.
        unsafe { SendBuffer::new(slice_from_raw_parts(self.address(operand), bytes)) }
    }

    #[inline(always)]
    fn source(&self, payload: &PayloadOperand, bindings: &Bindings) -> Source {
        match *payload {
            PayloadOperand::Inline(operand, bytes) => {
                Source::Inline(self.send_buffer(operand, bytes as usize))
            }
            PayloadOperand::At(CommandOperand {
                base: base @ (base::INPUT | base::OUTPUT),
                offset,
            }) => {
                let buffer = bindings.arena_offsets[base as usize];
                Source::ZeroCopy(ArenaOffset { offset: buffer.offset + offset, ..buffer })
            }
            PayloadOperand::At(slot) => Source::Staged(self.address(slot)),
        }
    }

    /// Returns the bytes that count against the effort.
    #[inline(never)]
    fn access_frame(
        &mut self,
        peer: Rank,
        access: FrameAccess,
        operand: CommandOperand,
        bytes: usize,
    ) -> Result<usize, Stop> {
        match access {
            FrameAccess::Gather => {
                let data = self.send_buffer(operand, bytes);
                self.transports.network(peer).gather(data);
            }
            FrameAccess::ReadInto if bytes == 0 => {}
            FrameAccess::ReadInto => {
                // SAFETY: the plan keeps the target within its buffer, which only this call uses.
                let target =
                    unsafe { std::slice::from_raw_parts_mut(self.address(operand).cast(), bytes) };
                self.transports.network(peer).read_into(target)?;
            }
            FrameAccess::Read => {
                let data = self.transports.network(peer).read(bytes)?.as_ptr().cast_mut();
                *self.base(operand.base) = data.wrapping_sub(operand.offset);
                // The fold counts them, and must follow before the peer's transport is read again.
                return Ok(0);
            }
        }
        Ok(bytes)
    }

    /// Checks that the peers whose buffers a move has read still held them, and counts the move.
    #[inline(always)]
    fn end_move(
        &mut self,
        bytes: usize,
        rest: &mut Range<usize>,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        while let Some(peer) = self.zero_copy_peers.pop() {
            self.shm(peer).check_zero_copy()?;
        }
        rest.start += 1;
        effort.spend(bytes)
    }
}
