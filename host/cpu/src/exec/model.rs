//! Models of whole calls: the kernel's own commands, run by two ranks on a real segment.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ptr::slice_from_raw_parts_mut;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_device::arithmetic::FoldOperands;
use oxccl_plan::{BorrowedCall, CheckedCall, ErrorKind, Planner, Stores, Tactic};
use oxccl_shared::{
    Algorithm, Block, DataType, Modes, OpParam, Operation, ParamView, Rank, ReduceOp,
    ResourceContext, Route, Status,
};

use crate::model::memory::{self, AtomicU64, unwatched};
use crate::model::{check, spawn, until};

use super::kernels::{self, Kernels, Pair};
use super::{ExecContext, PlanRunner};
use crate::bootstrap::Membership;
use crate::health::Presence;
use crate::os::{Allocation, locate};
use crate::transport::{Effort, Stop};

/// Small chunks, so that a short call uses both banks, and one of them twice.
const CHUNK: usize = 128;

/// Longer than any inline payload, as a buffer must be to be sent with no copy.
const BUFFER: usize = 4096;

#[derive(Debug)]
struct Forced {
    rank: Rank,
    is_direct: bool,
}

impl Planner for Forced {
    fn write_record(
        &self,
        call: &CheckedCall,
        _: &[Block],
        mapped: Modes,
        _: Option<Tactic>,
        _: &ResourceContext,
        record: &mut Vec<u64>,
    ) -> Result<(), Status> {
        let param = OpParam {
            operation: call.operation,
            modes: Modes::NO_BARRIER | mapped,
            rank_size: 2,
            route: Route::flat(2, call.algorithm.unwrap()),
            chunk_bytes: CHUNK as u64,
            direct_bytes: if self.is_direct { 0 } else { u64::MAX },
            ..call.op_param(self.rank)
        };
        record.clear();
        ParamView::of(&param).write_words(record);
        Ok(())
    }
}

thread_local! {
    /// Each zero-copy buffer, as its reader maps it and as its owner does.
    static ALIASES: RefCell<Vec<(usize, *mut u8)>> = const { RefCell::new(Vec::new()) };
}

/// The owner's address for `address`.
fn canonical(address: *const u8) -> *const u8 {
    ALIASES.with_borrow(|aliases| {
        let offset =
            |alias: usize| Some(address.addr().wrapping_sub(alias)).filter(|&o| o < BUFFER);
        let own = aliases.iter().find_map(|&(alias, own)| Some(own.wrapping_add(offset(alias)?)));
        own.map_or(address, <*mut u8>::cast_const)
    })
}

/// The real kernels, with their accesses shown to the checker.
const WATCHED: Kernels = {
    unsafe fn copy((from, to): Pair, bytes: usize, stores: Stores) {
        memory::reads(canonical(from), bytes);
        memory::writes(to, bytes);
        // SAFETY: this has the conditions of the kernel that it stands for.
        unsafe { (kernels::select().copy)((from, to), bytes, stores) };
    }
    unsafe fn copy_both(pairs: [Pair; 2], bytes: usize, _: bool) {
        // SAFETY: this has the conditions of the kernel that it stands for.
        pairs.into_iter().for_each(|pair| unsafe { copy(pair, bytes, Stores::Vector) });
    }
    unsafe fn sum(operands: &FoldOperands<'_>) {
        operands.sources.iter().for_each(|&from| memory::reads(canonical(from), operands.bytes));
        operands.targets.iter().for_each(|&to| memory::writes(to, operands.bytes));
        // SAFETY: this has the conditions of the kernel that it stands for.
        unsafe { (kernels::select().fold)(DataType::Uint8, ReduceOp::Sum).unwrap()(operands) };
    }
    Kernels { name: || "watched", fold: |_, _| Some(sum), copy, copy_both }
};

struct ModelRank {
    runner: PlanRunner,
    context: ExecContext,
    buffer: Rc<Allocation>,
    calls: u32,
}

impl ModelRank {
    /// Two ranks that have each other's buffer mapped, which would otherwise take a real thread.
    fn pair(is_direct: bool) -> [Self; 2] {
        unwatched(|| {
            let buffers = [(); 2].map(|()| Rc::new(Allocation::new(BUFFER).unwrap()));
            let memberships: [_; 2] = Membership::all(2).unwrap().try_into().unwrap();
            ALIASES.take();
            memberships.map(|membership| {
                let rank = membership.rank;
                let mut context =
                    ExecContext::new(membership, Box::new(Forced { rank, is_direct }));
                let interpreter = &mut context.interpreters[0];
                let theirs = buffers[1 - rank as usize].start();
                let offset = locate(slice_from_raw_parts_mut(theirs, BUFFER)).unwrap();
                let map = || interpreter.transports.shm[1 - rank as usize].map(offset).ok();
                let yielding = |_: &_| std::thread::yield_now();
                let alias = std::iter::repeat_with(map).inspect(yielding).flatten().next().unwrap();
                ALIASES.with_borrow_mut(|aliases| aliases.push((alias.addr(), theirs)));
                interpreter.kernels = WATCHED;
                let buffer = Rc::clone(&buffers[rank as usize]);
                Self { runner: PlanRunner::for_collectives(&context), context, buffer, calls: 0 }
            })
        })
    }

    /// Begins a call in place on the buffer's first `bytes`.
    fn start(
        &mut self,
        (operation, algorithm): (Operation, Algorithm),
        bytes: usize,
        is_mapped: bool,
    ) {
        let buffer =
            slice_from_raw_parts_mut(self.buffer.start(), if is_mapped { BUFFER } else { bytes });
        let is_broadcast = operation == Operation::Broadcast;
        let call = CheckedCall {
            operation,
            data_type: DataType::Uint8,
            reduce_op: ReduceOp::Sum,
            intent: oxccl_plan::Intent::PLAIN,
            root: 0,
            tag: 0,
            algorithm: Some(algorithm),
            settings: 0,
            in_place: !is_broadcast,
            count: bytes as u64,
            input: if is_broadcast { slice_from_raw_parts_mut(buffer.cast(), 0) } else { buffer },
            output: buffer,
        };
        self.calls += 1;
        // SAFETY: the call is valid, and the model keeps its buffer.
        let call = unsafe { BorrowedCall::new(call, &[]) };
        self.runner.start(&mut self.context, &call, self.calls).unwrap();
    }

    fn attempt(&mut self) -> Result<(), Stop> {
        self.runner.advance(&mut self.context, Effort { spins: 0, bytes: usize::MAX })
    }

    fn finish(&mut self) -> Result<(), Stop> {
        let mut outcome = Ok(());
        until(|| {
            outcome = self.attempt();
            !matches!(outcome, Err(Stop::Blocked(_)))
        });
        outcome
    }

    /// As a caller that uses its buffer between calls.
    fn bytes(&mut self, bytes: usize) -> &mut [u8] {
        memory::writes(self.buffer.start(), bytes);
        // SAFETY: the checker stops a model in which the peer may still be reading.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.start(), bytes) }
    }
}

const BROADCAST: (Operation, Algorithm) = (Operation::Broadcast, Algorithm::STAR);
const ONE_SHOT: (Operation, Algorithm) = (Operation::AllReduce, Algorithm::MESH_ONE_SHOT);
const TWO_SHOT: (Operation, Algorithm) = (Operation::AllReduce, Algorithm::MESH);

/// Both ranks make `calls` calls, and rewrite their buffers as soon as each returns.
fn exchange(template: (Operation, Algorithm), bytes: usize, is_mapped: [bool; 2], calls: u8) {
    let play = move |mut model: ModelRank| {
        let rank = model.context.membership.rank as u8;
        for call in 0..calls {
            let value = |rank, index| (index as u8).wrapping_mul(1 + rank).wrapping_add(call);
            (0..).zip(model.bytes(bytes)).for_each(|(index, byte)| *byte = value(rank, index));
            model.start(template, bytes, is_mapped[rank as usize]);
            model.finish().unwrap();
            for (index, &mut byte) in (0..).zip(model.bytes(bytes)) {
                let other = if template == BROADCAST { 0 } else { value(1, index) };
                assert_eq!(byte, value(0, index).wrapping_add(other));
            }
        }
        model
    };
    check(1, move || {
        let [first, second] = ModelRank::pair(is_mapped.contains(&true));
        // Both outlive the calls, as their buffers must.
        let kept = Rc::new(RefCell::new(None));
        let slot = Rc::clone(&kept);
        let peer = spawn(move || *slot.borrow_mut() = Some(play(second)));
        let _first = play(first);
        peer.join().unwrap();
    });
}

#[test]
fn model_of_inline_calls() {
    exchange(ONE_SHOT, 96, [false; 2], 3);
}

#[test]
fn model_of_staged_calls() {
    exchange(BROADCAST, 3 * CHUNK, [false; 2], 1);
    exchange(ONE_SHOT, 2 * CHUNK, [false; 2], 1);
}

/// Neither can be zero-copy: a call in place overwrites its input, and this root's buffer is not
/// mapped.
#[test]
fn model_of_eager_buffers() {
    exchange(ONE_SHOT, 3 * CHUNK, [true; 2], 1);
    // The root runs out of eager buffers, and goes on with its slots.
    exchange(BROADCAST, 5 * CHUNK, [false, true], 1);
}

#[test]
fn model_of_a_round_trip_through_staging() {
    exchange(TWO_SHOT, 6 * CHUNK, [false; 2], 1);
}

#[test]
fn model_of_direct_calls() {
    exchange(BROADCAST, 2 * CHUNK, [true; 2], 1);
    exchange(TWO_SHOT, 4 * CHUNK, [true; 2], 1);
    exchange(TWO_SHOT, 4 * CHUNK, [true, false], 1);
}

/// The owner's next write does race with the reader's read, so here the buffer is an atomic.
#[test]
fn model_of_an_owner_that_gives_up() {
    unsafe fn racy_copy((from, to): Pair, _: usize, _: Stores) {
        // SAFETY: both are aligned, and within buffers.
        unsafe { to.cast::<u64>().write((*canonical(from).cast::<AtomicU64>()).load(Relaxed)) };
    }
    check(4, || {
        let [mut owner, mut reader] = ModelRank::pair(true);
        reader.context.interpreters[0].kernels.copy = racy_copy;
        owner.start(BROADCAST, 2 * CHUNK, true);
        reader.start(BROADCAST, 2 * CHUNK, true);
        assert!(matches!(owner.attempt(), Err(Stop::Blocked(1))), "its buffer must be on offer");
        let _mapped = Rc::clone(&owner.buffer);
        let peer = spawn(move || {
            owner.context.membership.roster().withdraw(Presence::Failed);
            // SAFETY: the buffer is aligned.
            unsafe { &*owner.buffer.start().add(CHUNK).cast::<AtomicU64>() }.store(1, Relaxed);
        });
        match reader.finish() {
            Ok(()) => assert_eq!(reader.bytes(2 * CHUNK)[CHUNK], 0, "stale data passed"),
            Err(stop) => {
                assert!(matches!(stop, Stop::Failed(f) if f.kind() == ErrorKind::PeerLost))
            }
        }
        peer.join().unwrap();
    });
}
