//! Ranks as processes, for tests that do more to them than run them.
//!
//! Each is a copy of the test program that runs only the calling test, so a test starts with
//! [`serve`].

use std::process::Command;
use std::time::Duration;

use oxccl::Communicator;
use oxccl_tests::Job;

use crate::Net;

const PLACE: &str = "OXCCL_TEST_PLACE";

/// What a rank is told.
#[derive(Debug)]
pub struct Place {
    pub net: Net,
    pub id: String,
    pub rank: usize,
    pub size: usize,
    /// Whatever else its test needs.
    pub arguments: Vec<u64>,
}

impl Place {
    pub fn join(&self) -> Communicator {
        self.net.config().join(&self.id, self.rank, self.size).unwrap()
    }
}

/// In a rank, runs `body` and exits. In the test itself, does nothing.
pub fn serve(body: impl FnOnce(Place)) {
    let Ok(place) = std::env::var(PLACE) else { return };
    let [net, id, numbers @ ..] = &place.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    let numbers: Vec<u64> = numbers.iter().map(|number| number.parse().unwrap()).collect();
    let (rank, size, arguments) = (numbers[0] as usize, numbers[1] as usize, numbers[2..].into());
    body(Place { net: net.parse().unwrap(), id: (*id).into(), rank, size, arguments });
    std::process::exit(0);
}

/// Runs `body` as each of `size` processes, which must all pass.
pub fn run(net: Net, size: usize, body: impl FnOnce(Communicator)) {
    serve(|place| body(place.join()));
    start(net, size, &[]).expect_success(0..size);
}

/// Runs `body` as each of `size` processes, of which the `victim` must be killed.
pub fn run_and_lose(net: Net, size: usize, victim: usize, body: impl FnOnce(Communicator)) {
    serve(|place| body(place.join()));
    start(net, size, &[]).expect_survivors(victim);
}

/// Starts `size` ranks, for [`serve`].
pub fn start(net: Net, size: usize, arguments: &[u64]) -> Job {
    let id = uuid::Uuid::new_v4();
    let words: String = arguments.iter().map(|argument| format!(" {argument}")).collect();
    let command = |rank| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(PLACE, format!("{net} {id} {rank} {size}{words}"));
        command
    };
    Job::start((0..size).map(command), format!("{size} over {net}:{words}"))
}

/// Has the system kill this process after `delay`, whatever it is then doing.
pub fn kill_self_after(delay: Duration) {
    // SAFETY: zeros are valid for these records, and each pointer is to one of them.
    unsafe {
        let (mut event, mut setting, mut timer): (libc::sigevent, libc::itimerspec, _) =
            std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        setting.it_value.tv_sec = delay.as_secs() as _;
        setting.it_value.tv_nsec = delay.subsec_nanos().max(1).into();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &setting, std::ptr::null_mut()), 0);
    }
}
