//! Results and memory do not depend on the state that a program has put its process or thread in.

use std::hint::black_box;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;

use oxccl::ReduceOp::{Avg, Max, Prod, Sum};
use oxccl::{Buffer, ProcessGroup, f16, premultiply, round};
use oxccl_tests::Job;

use crate::Net;
use crate::crew::{self, serve};

over_each_net! {
    results_ignore_the_floating_point_mode
    closed_standard_streams_stay_closed
}

/// Has this thread flush subnormals to zero and round towards zero.
fn change_float_mode() {
    // SAFETY: the thread's own arithmetic from now on is only `has_changed_float_mode`'s.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("ldmxcsr [{}]", in(reg) &0xffc0u32);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("msr fpcr, {}", in(reg) 7u64 << 22);
    }
}

fn has_changed_float_mode() -> bool {
    (black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0
}

fn results_ignore_the_floating_point_mode(net: Net) {
    const ONE: u32 = 1f32.to_bits();
    // The bits of three ranks' inputs, and of the result.
    let cases = [
        (Sum, [1, 2, 3], 6),
        (Max, [1, 3, 2], 3),
        (Avg, [1, 2, 3], 2),
        (Prod, [4, 0.5f32.to_bits(), ONE], 2),
        (Sum, [ONE, (0.75 * f32::EPSILON).to_bits(), 0], ONE + 1),
    ];
    net.threads(3, |mut world| {
        change_float_mode();
        let rank = world.rank();
        let check = |values: &[f32], bits| assert!(values.iter().all(|one| one.to_bits() == bits));
        for ((op, inputs, result), len) in cases.into_iter().flat_map(|c| [(c, 1), (c, 100_003)]) {
            let mut values = vec![f32::from_bits(inputs[rank]); len];
            world.all_reduce_in_place(&mut values, op).unwrap();
            check(&values, result);
        }
        let [mut first, mut second] = [[f32::from_bits(1)]; 2];
        ProcessGroup::from(world).all_reduce(&mut [&mut first, &mut second], Sum).unwrap();
        check(&first, 6);

        premultiply(black_box(&[f32::from_bits(8)]), 0.5, &mut first);
        check(&first, 4);
        let mut half = [f16::ZERO];
        round(black_box(&[f32::from_bits(ONE + (3 << 11))]), &mut half);
        assert_eq!(half[0].to_bits(), f16::ONE.to_bits() + 1);
        assert!(has_changed_float_mode());
    });
}

fn closed_standard_streams_stay_closed(net: Net) {
    serve(|place| {
        // SAFETY: only a panic would use them.
        (0..3).for_each(|stream| _ = unsafe { libc::close(stream) });
        let mut world = place.join();
        let mut values = Buffer::from_slice(&vec![1u32; 1 << 20]).unwrap();
        world.all_reduce_in_place(&mut values, Sum).unwrap();
        let mut half = world.split(place.rank as u32 % 2, 0).unwrap();
        half.all_reduce_in_place(&mut values, Sum).unwrap();
        // SAFETY: the text is as long as it is said to be.
        let write = |stream| unsafe { libc::write(stream, c"text".as_ptr().cast(), 4) };
        // SAFETY: it only asks.
        let is_open = |stream| unsafe { libc::fcntl(stream, libc::F_GETFL) } & libc::O_PATH == 0;
        assert!((0..3).all(|stream| write(stream) < 0 && !is_open(stream)));
        assert!(values.iter().all(|&value| value == 8));
        world.barrier().unwrap();
    });
    crew::start(net, 4, &[]).expect_success(0..4);
}

#[test]
fn the_socket_to_hydra_takes_no_closed_standard_stream() {
    Job::act(|_| {
        let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        // SAFETY: no other thread of this process uses the environment, or the input.
        unsafe {
            std::env::remove_var(oxccl::env::RANK);
            std::env::set_var("PMI_PORT", proxy.local_addr().unwrap().to_string());
            libc::close(0);
        }
        let rank = std::thread::spawn(|| oxccl::Config::new().place_from_env());
        // The rank has its socket once this is readable. To accept first would take descriptor 0.
        let mut ready = libc::pollfd { fd: proxy.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: it is given one record.
        assert_eq!(unsafe { libc::poll(&mut ready, 1, 60_000) }, 1);
        let input = std::fs::read_link("/proc/self/fd/0").unwrap_or_default();
        assert!(!input.to_str().unwrap().starts_with("socket:"), "{input:?}");
        drop(proxy);
        rank.join().unwrap().unwrap_err();
    });
    let hydra = [("PMI_ID", "0"), ("MPI_LOCALNRANKS", "1")];
    Job::here(1, |_, rank| _ = rank.envs(hydra)).expect_success([0]);
}
