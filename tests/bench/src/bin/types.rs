//! Times an all-reduce of every type and operator beside the `f32` sum of as many bytes, on two
//! threads with a core each.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use oxccl::raw::{Buffers, Call};
use oxccl::{Communicator, DataType, Operation, ReduceOp};
use strum::VariantArray;

const SIZES: [usize; 3] = [64 << 10, 1_400_000, 12_000_000];
const ROUNDS: usize = 5;
const BYTES_A_ROUND: usize = 4 << 20;

fn main() {
    oxccl_tests::on_two_cores(rank);
}

fn rank(mut world: Communicator) {
    for bytes in SIZES {
        let mut buffers = [vec![0; bytes], vec![0; bytes]];
        let mut shares = Vec::new();
        for &data_type in DataType::VARIANTS {
            for &op in ReduceOp::VARIANTS.iter().filter(|op| op.takes(data_type)) {
                let mut ratios = [(); ROUNDS].map(|()| {
                    let sum = time(&mut world, &mut buffers, DataType::Fp32, ReduceOp::Sum);
                    sum.div_duration_f64(time(&mut world, &mut buffers, data_type, op))
                });
                ratios.sort_by(f64::total_cmp);
                shares.push((ratios[ROUNDS / 2], format!("{data_type} {op}")));
            }
        }
        shares.sort_by(|a, b| a.0.total_cmp(&b.0));
        if world.rank() == 0 {
            let slowest =
                shares.iter().take(8).map(|(share, name)| format!("{name} {:.0}%", 100.0 * share));
            let slowest = slowest.collect::<Vec<_>>().join(", ");
            println!("{bytes} B, the slowest of {} beside the f32 sum: {slowest}", shares.len());
        }
    }
}

/// Each call is timed alone, with the input rewritten before it and the output read after.
fn time(
    world: &mut Communicator,
    [input, output]: &mut [Vec<u8>; 2],
    data_type: DataType,
    op: ReduceOp,
) -> Duration {
    let calls = BYTES_A_ROUND.div_ceil(output.len());
    let once = |_| {
        // As a float of any width, this is a normal number whose sums and products are too.
        input.fill(if data_type == DataType::Bool { 1 } else { 0x3c });
        let buffers = Buffers::Two(&raw const input[..], &raw mut output[..]);
        world.barrier().unwrap();
        let start = Instant::now();
        // SAFETY: both buffers are this thread's.
        unsafe { world.call(&Call { op, ..Call::new(Operation::AllReduce, data_type, buffers) }) }
            .unwrap();
        let spent = start.elapsed();
        black_box(output.iter().fold(0, |all, byte| all ^ byte));
        spent
    };
    (0..calls).map(once).sum()
}
