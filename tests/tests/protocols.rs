//! The CPU runtime under settings that the selector would seldom choose: tiny chunks, zero-copy for
//! every buffer, streaming stores and closing barriers. Small calls then take every path that large
//! ones do.

#![allow(unsafe_code)]

use std::time::Duration;

use oxccl::{Algorithm, Operation};
use oxccl_cpu::{Engine, Membership};
use oxccl_plan::{BorrowedCall, CheckedCall, Planner, Tactic};
use oxccl_shared::{Block, Modes, OpParam, ParamView, ResourceContext, Route, Status};
use oxccl_tests::{Buffers, draw, each, templates};

#[derive(Debug)]
struct Forced {
    rank: u32,
    size: u32,
    modes: Modes,
    chunk_bytes: u64,
    direct_bytes: u64,
}

impl Planner for Forced {
    fn write_record(
        &self,
        call: &CheckedCall,
        blocks: &[Block],
        mapped: Modes,
        _: Option<Tactic>,
        _: &ResourceContext,
        record: &mut Vec<u64>,
    ) -> Result<(), Status> {
        let param = OpParam {
            operation: call.operation,
            modes: self.modes | mapped,
            rank_size: self.size,
            route: Route::flat(self.size, call.algorithm.unwrap()),
            chunk_bytes: self.chunk_bytes,
            direct_bytes: self.direct_bytes,
            ..call.op_param(self.rank)
        };
        record.clear();
        // The two buffers' blocks lie end to end in the tail.
        ParamView { input_blocks: blocks, ..ParamView::of(&param) }.write_words(record);
        Ok(())
    }
}

fn exercise(modes: Modes, chunk_bytes: u64, direct_bytes: u64) {
    for size in 1..=5 {
        each(Membership::all(size).unwrap(), |membership| {
            let rank = membership.rank();
            let planner = Forced { rank, size, modes, chunk_bytes, direct_bytes };
            let mut engine =
                Engine::new(membership, Box::new(planner), Duration::from_secs(60), true);
            let mut random = fastrand::Rng::with_seed(size.into());
            for (operation, algorithm) in
                templates().filter(|template| template.0 != Operation::BatchSendReceive)
            {
                for count in [0, 1, 129, 2500, 2500, 2500, 4097, 4097, 9001] {
                    // The reference adds in rank order, so only integers suit another.
                    let keeps_order =
                        Algorithm::MESHES.contains(&algorithm) || !operation.shape().reduces;
                    let mut cases =
                        std::iter::repeat_with(|| draw(operation, size, count, &mut random));
                    let case = cases.find(|it| keeps_order || !it.data_type.is_float()).unwrap();
                    let (layout, mut buffers) =
                        (case.layout(rank), Buffers::new(case, rank as usize));
                    let [input, output] = buffers.pointers();
                    let call = CheckedCall {
                        intent: oxccl_plan::Intent::PLAIN,
                        operation,
                        data_type: case.data_type,
                        reduce_op: case.op,
                        root: case.root,
                        tag: 0,
                        algorithm: Some(algorithm),
                        settings: 0,
                        in_place: case.in_place,
                        count: case.op_param(rank, Route::flat(size, algorithm), [0; 2]).count,
                        input,
                        output,
                    };
                    let blocks = [layout.input_blocks, layout.output_blocks].concat();
                    // SAFETY: the case is valid, and its buffers are this thread's.
                    let outcome = engine.run(&unsafe { BorrowedCall::new(call, &blocks) });
                    outcome.unwrap_or_else(|fault| panic!("{}\n{buffers:?}", fault.message()));
                    buffers.check();
                }
            }
        });
    }
}

#[test]
fn staged_in_tiny_chunks() {
    exercise(Modes::NO_BARRIER, 256, u64::MAX);
}

#[test]
fn direct_in_tiny_chunks() {
    exercise(Modes::NO_BARRIER, 256, 0);
}

#[test]
fn direct_only_for_the_longer_transfers_of_a_call() {
    exercise(Modes::NO_BARRIER, 4096, 3000);
}

#[test]
fn with_closing_barriers() {
    exercise(Modes::empty(), 1024, 0);
}
