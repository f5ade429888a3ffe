//! Times the tactic that a communicator finds beside every one that can be pinned, on two threads
//! with a core each.
//!
//! Usage: tactics [BYTES...], each at least 8192

#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use oxccl::Operation::{self, *};
use oxccl::raw::{Buffers, Call, Tactic};
use oxccl::{Buffer, Communicator, DataType};

const OPERATIONS: [Operation; 8] =
    [AllReduce, Reduce, Broadcast, AllGather, ReduceScatter, AllToAll, Scatter, Gather];
const SIZES: [usize; 4] = [27_000, 190_000, 1_300_000, 9_000_000];

/// The calls in which the communicator may search.
const SEARCH: usize = 1000;

/// So many of the fastest tactics are timed again beside the one found, in alternating rounds.
const FINALISTS: usize = 4;
const ROUNDS: usize = 7;

/// For each rank: the barriers that it has reached, and its last call's nanoseconds.
#[repr(align(128))]
struct Line(AtomicU64);
static SHARED: [[Line; 2]; 2] = [const { [const { Line(AtomicU64::new(0)) }; 2] }; 2];

struct Cell<'a> {
    world: &'a mut Communicator,
    operation: Operation,
    buffers: [&'a mut [f32]; 2],
}

impl Cell<'_> {
    fn call(&mut self, root: usize) -> Call<'static> {
        let [input, output] = self.buffers.each_mut().map(|buffer| {
            std::ptr::slice_from_raw_parts_mut(buffer.as_mut_ptr().cast(), size_of_val(*buffer))
        });
        let half = |all: *mut [u8]| std::ptr::slice_from_raw_parts_mut(all.cast(), all.len() / 2);
        let buffers = match self.operation {
            Broadcast => Buffers::One(input),
            AllGather | Gather => Buffers::Two(half(input), output),
            ReduceScatter | Scatter => Buffers::Two(input, half(output)),
            _ => Buffers::Two(input, output),
        };
        Call { root, ..Call::new(self.operation, DataType::Fp32, buffers) }
    }

    fn barrier(&self) {
        let [own, peer] = [0, 1].map(|step| &SHARED[self.world.rank() ^ step][0].0);
        let reached = own.fetch_add(1, Release) + 1;
        while peer.load(Acquire) < reached {}
    }

    /// The slower rank's microseconds for one call, with the input rewritten before it and the
    /// output read after.
    fn once(&mut self, turn: usize) -> f64 {
        self.buffers[0].fill(turn as f32);
        let call = self.call(turn % 2);
        self.barrier();
        let start = Instant::now();
        // SAFETY: both buffers are this thread's.
        unsafe { self.world.call(&call) }.unwrap();
        SHARED[self.world.rank()][1].0.store(start.elapsed().as_nanos() as u64, Release);
        let output = &self.buffers[usize::from(self.operation != Broadcast)];
        black_box(output.iter().fold(0, |all, value| all ^ value.to_bits()));
        self.barrier();
        SHARED.iter().map(|lines| lines[1].0.load(Acquire)).max().unwrap_or(0) as f64 / 1000.0
    }

    fn time(&mut self, tactic: Tactic, calls: usize) -> f64 {
        let call = self.call(0);
        self.world.pin_tactic(&call, tactic).unwrap();
        (0..2).for_each(|turn| _ = self.once(turn));
        median((0..calls).map(|turn| self.once(turn)).collect())
    }

    /// Rank 0's `tactics`, which the other rank may not have if they disagree on their distance.
    fn agree(&mut self, tactics: Vec<Tactic>) -> Vec<Tactic> {
        static AGREED: std::sync::Mutex<Vec<Tactic>> = std::sync::Mutex::new(Vec::new());
        self.barrier();
        if self.world.rank() == 0 {
            *AGREED.lock().unwrap() = tactics;
        }
        self.barrier();
        AGREED.lock().unwrap().clone()
    }

    fn report(&mut self, title: &str) -> f64 {
        let call = self.call(0);
        self.world.pin_tactic(&call, None).unwrap();
        let calls = if size_of_val(self.buffers[0]) > 1 << 20 { SEARCH / 5 } else { SEARCH };
        let searching = Vec::from_iter((0..calls).map(|turn| self.once(turn)));
        let (menu, found) = self.world.tactics(&call).unwrap().unwrap();
        let all = self.agree([vec![found, menu.first], menu.all()].concat());
        let mut timed =
            Vec::from_iter(all[2..].iter().map(|&tactic| (self.time(tactic, 2), tactic)));
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let fastest = timed.iter().take(FINALISTS).map(|&(_, tactic)| tactic);
        let finalists = Vec::from_iter(all[..2].iter().copied().chain(fastest));
        let mut round = || Vec::from_iter(finalists.iter().map(|&tactic| self.time(tactic, 6)));
        let rounds = [(); ROUNDS].map(|()| round());
        let lead = |index: usize| median(rounds.iter().map(|all| all[0] / all[index]).collect());
        let best = (0..finalists.len()).max_by(|&a, &b| lead(a).total_cmp(&lead(b))).unwrap();
        let time = median(rounds.iter().map(|all| all[0]).collect());
        let ratio = |calls: &[f64]| calls[16] / median(calls[..16].to_vec());
        let mut slowest = Vec::from_iter(searching.windows(17).map(ratio));
        slowest.sort_by(|a, b| b.total_cmp(a));
        if self.world.rank() == 0 {
            let (untimed, behind, explored) =
                (1.0 / lead(1), lead(best), slowest[slowest.len() / 100]);
            println!(
                "{title} {time:8.1} {untimed:7.2} {behind:7.2} {explored:8.2}  {}; {}",
                finalists[0], finalists[best]
            );
        }
        lead(best)
    }
}

fn median(mut all: Vec<f64>) -> f64 {
    all.sort_by(f64::total_cmp);
    (all[(all.len() - 1) / 2] + all[all.len() / 2]) / 2.0
}

fn main() {
    let given = Vec::from_iter(std::env::args().skip(1).map(|bytes| bytes.parse().unwrap()));
    let sizes = if given.is_empty() { &SIZES[..] } else { &given };
    println!(
        "The found tactic's microseconds, its lead over the untimed first, the best's over it,"
    );
    println!("and the 99th percentile of a searching call's time over that of the 16 before it.");
    println!("Then the found tactic, and the best.");
    oxccl_tests::on_two_cores(|mut world| {
        let mut behind = Vec::new();
        for (operation, &bytes) in
            OPERATIONS.into_iter().flat_map(|it| sizes.iter().map(move |b| (it, b)))
        {
            let count = bytes / 8 * 2;
            let (mut heap, mut library) = (
                [(); 2].map(|()| vec![0.0; count]),
                [(); 2].map(|()| Buffer::zeroed(count).unwrap()),
            );
            let heap = ("heap", heap.each_mut().map(|buffer| &mut buffer[..]));
            for (memory, buffers) in
                [heap, ("library", library.each_mut().map(|buffer| &mut buffer[..]))]
            {
                let title = format!("{:14} {bytes:9} {memory:7}", operation.to_string());
                behind.push(Cell { world: &mut world, operation, buffers }.report(&title));
            }
        }
        if world.rank() == 0 {
            let mean = (behind.iter().map(|it| it.ln()).sum::<f64>() / behind.len() as f64).exp();
            let (worst, over) = (
                behind.iter().copied().fold(1.0, f64::max),
                behind.iter().filter(|&&it| it > 1.05),
            );
            println!(
                "The best leads by {mean:.3}, at most {worst:.2}, and by over 5% in {} of {}",
                over.count(),
                behind.len()
            );
        }
    });
}
