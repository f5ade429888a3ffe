//! Results that other libraries have got wrong in silence.

use oxccl::ReduceOp::{Avg, Max, Min, Prod, Sum};
use oxccl::configurator::Determinism;
use oxccl::raw::{Buffers as Raw, Call};
use oxccl::{Blocks, Communicator, DataType, Element, Operation, bf16, f16};
use oxccl_tests::{Buffers, each, operations};
use oxccl_verify::Case;

use crate::crew::run;
use crate::soak::draw_exact;
use crate::{Net, amount};

over_each_net! {
    either_side_of_each_buffer_size
    empty_and_tiny_calls
    a_reduce_leaves_other_ranks_alone
    half_precision_is_rounded_once
    nan_wins
    strict_order_gives_the_same_bits_at_any_size
    no_broadcast_is_stale
    ranks_that_both_send_first_and_only_poll
    process_vm_readv_is_denied
}

#[test]
fn past_2_gib() {
    const LEN: usize = (1 << 31) + 17;
    // A prime period, so that no chunk or wrapped offset holds what another should.
    let period: Vec<u8> = (0..65_521u32).map(|index| (index % 251 + index / 251) as u8).collect();
    let doubled: Vec<u8> = period.iter().map(|byte| byte.wrapping_mul(2)).collect();
    let repeats = |buffer: &[u8], period: &[u8]| {
        buffer.chunks(period.len()).all(|chunk| chunk == &period[..chunk.len()])
    };
    let mut buffers = [vec![0u8; LEN], vec![0u8; LEN]];
    for net in [Net::Shm, Net::Tcp] {
        each(net.local::<2>().into_iter().zip(&mut buffers), |(mut world, buffer)| {
            let rank = world.rank();
            if rank == 0 {
                buffer
                    .chunks_mut(period.len())
                    .for_each(|to| to.copy_from_slice(&period[..to.len()]));
            }
            world.broadcast(buffer, 0).unwrap();
            assert!(repeats(buffer, &period));
            world.all_reduce_in_place(buffer, Sum).unwrap();
            assert!(repeats(buffer, &doubled));

            let (starts, mut output) = ([LEN - 16, LEN - 8], vec![0u8; LEN]);
            let blocks = Blocks::placed(&[8, 8], &starts);
            world.all_to_all_v(buffer, blocks, &mut output, blocks).unwrap();
            assert_eq!(output[LEN - 16..], buffer[starts[rank]..][..8].repeat(2));

            let endless = std::ptr::slice_from_raw_parts_mut(buffer.as_mut_ptr(), usize::MAX - 7);
            let call = Call::new(Operation::Broadcast, DataType::Fp64, Raw::One(endless));
            // SAFETY: it is refused.
            assert_eq!(unsafe { world.call(&call) }.unwrap_err().argument(), Some("buffer"));
        });
    }
}

fn either_side_of_each_buffer_size(net: Net) {
    for size in [2, 3] {
        net.threads(size, |mut world| {
            let mut edges = world.selector().thresholds();
            edges.retain(|&bytes| bytes < 2 << 20);
            let counts = edges.iter().flat_map(|bytes| [0, 1, 2].map(|more| bytes / 8 + more - 1));
            for count in counts.chain([(11 << 20) / 8]) {
                let case = Case::new(Operation::AllGather, size as u32, count as usize);
                Buffers::new(Case { data_type: DataType::Fp64, ..case }, world.rank())
                    .run(&mut world);
            }
        });
    }
}

fn empty_and_tiny_calls(net: Net) {
    net.threads(4, |mut world| {
        let mut random = fastrand::Rng::with_seed(7);
        for (operation, count) in operations().flat_map(|o| [0, 1, 0, 0, 3].map(|c| (o, c))) {
            let case = draw_exact(operation, 4, count, net == Net::Shm, &mut random);
            Buffers::new(case, world.rank()).run(&mut world);
        }
    });
}

fn a_reduce_leaves_other_ranks_alone(net: Net) {
    for (size, len) in [(2, 4), (5, 4), (5, 100_000)] {
        net.threads(size, |mut world| {
            let own = world.rank() as f32 + 1.0;
            let mut values = vec![own; len];
            world.reduce_in_place(&mut values, Sum, 0).unwrap();
            let expected = if own == 1.0 { (size * (size + 1) / 2) as f32 } else { own };
            assert!(values.iter().all(|&value| value == expected), "{:?}", &values[..4]);
        });
    }
}

fn half_precision_is_rounded_once(net: Net) {
    net.threads(5, |mut world| {
        for (large, len) in (0..5).flat_map(|large| [1, 5003, 50_000].map(|len| (large, len))) {
            let mut values =
                vec![bf16::from_f32(if world.rank() == large { 256.0 } else { 1.0 }); len];
            world.all_reduce_in_place(&mut values, Sum).unwrap();
            let wrong = values.iter().find(|value| value.to_f32() != 260.0);
            assert_eq!(wrong, None, "{len} elements, with 256 on rank {large}");
        }
        let mut sum = [f16::from_f32([6e4, 6e4, -6e4, -6e4, 8.0][world.rank()]); 40];
        world.all_reduce_in_place(&mut sum, Sum).unwrap();
        assert_eq!(sum, [f16::from_f32(8.0); 40]);
        let mut mean = [f16::from_f32(60_000.0); 9];
        world.all_reduce_in_place(&mut mean, Avg).unwrap();
        assert_eq!(mean, [f16::from_f32(60_000.0); 9]);
    });
}

fn nan_wins(net: Net) {
    fn check<T: Element + PartialOrd>(world: &mut Communicator, from: fn(f32) -> T) {
        for op in [Sum, Prod, Max, Min] {
            let input = |index: usize| from([1.0, f32::NAN, 3.0, 4.0][(index + world.rank()) % 4]);
            let mut values: Vec<T> = (0..67).map(input).collect();
            world.all_reduce_in_place(&mut values, op).unwrap();
            assert!(values.iter().all(|value| value.partial_cmp(value).is_none()), "{op}");
        }
    }
    net.threads(4, |mut world| {
        check(&mut world, f16::from_f32);
        check(&mut world, bf16::from_f32);
        check(&mut world, f32::from);
        check(&mut world, f64::from);
    });
}

fn strict_order_gives_the_same_bits_at_any_size(net: Net) {
    fn sum<T: Element + PartialEq>(world: &mut Communicator, from: fn(f32) -> T) -> Vec<T> {
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        let mut large: Vec<T> = (0..1 << 20).map(|_| from(random.f32())).collect();
        let parts = [333_333..334_333, 777_777..777_877];
        let mut alone = parts.clone().map(|part| large[part].to_vec());
        alone.iter_mut().for_each(|values| world.all_reduce_in_place(values, Sum).unwrap());
        world.all_reduce_in_place(&mut large, Sum).unwrap();
        assert!(alone == parts.map(|part| &large[part]));
        alone.concat()
    }
    let sums = |mut world| {
        let signed = sum(&mut world, |value| value * 1000.0 - 500.0);
        (signed, sum(&mut world, f32::from), sum(&mut world, bf16::from_f32))
    };
    for size in [3, 4] {
        let strict = each(net.config().determinism(Determinism::Strict).local(size).unwrap(), sums);
        // One host needs no asking.
        let plain = Net::Shm.threads(size, sums);
        assert!(strict.iter().chain(&plain).all(|sums| *sums == plain[0]));
    }
}

fn no_broadcast_is_stale(net: Net) {
    net.threads(4, |mut world| {
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(19), [0u64; 512]);
        let start = std::time::Instant::now();
        for round in 1..=amount("BROADCASTS", 5000) {
            if round % 4096 == 0 && crate::is_time_up(&mut world, start, crate::time_limit()) {
                return println!("stopped after {round} broadcasts");
            }
            let (words, root) = (&mut buffer[..random.usize(1..=512)], random.usize(0..4));
            if world.rank() == root {
                words.fill(round);
            }
            world.broadcast(words, root).unwrap();
            assert!(words.iter().all(|&word| word == round), "round {round}");
        }
    });
}

fn ranks_that_both_send_first_and_only_poll(net: Net) {
    net.threads(2, |mut world| {
        let (rank, peer) = (world.rank(), 1 - world.rank());
        for len in [0, 1, 4 << 20, 16 << 20] {
            let pattern = |rank: usize| (0..len).map(move |index| (index * 31 + rank + 1) as u32);
            let (outgoing, mut incoming) = (Vec::from_iter(pattern(rank)), vec![0u32; len]);
            let exchange = world.queue(|queue| {
                let (send, receive) =
                    (queue.send(&outgoing, peer, 0)?, queue.receive(&mut incoming, peer, 0)?);
                while !(send.test()? && receive.test()?) {
                    std::thread::yield_now();
                }
                Ok(())
            });
            exchange.unwrap();
            assert!(incoming.into_iter().eq(pattern(peer)));
        }
    });
}

/// As in many containers. Here it would kill the rank, which shows that it is never tried.
fn process_vm_readv_is_denied(net: Net) {
    run(net, 2, |mut world| {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
        let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
        let mut filter = [
            step(BPF_LD | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
            step(BPF_JMP | BPF_JEQ, libc::SYS_ptrace as u32, 1),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
        ];
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
        // SAFETY: the program outlives the call, and limits only this process.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(libc::syscall(libc::SYS_seccomp, mode, flags, &program), 0);
        }
        for seed in 0..4 {
            let case =
                Case { data_type: DataType::Fp64, ..Case::new(Operation::Broadcast, 2, 2 << 20) };
            Buffers::new(Case { seed, ..case }, world.rank()).run(&mut world);
        }
    });
}
