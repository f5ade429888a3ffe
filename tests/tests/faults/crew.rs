//! Ranks as processes, for tests that do more to them than run them.
//!
//! Each is a copy of the test program that runs only the calling test, so a test starts with
//! [`serve`].

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use oxccl::Communicator;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::Net;

const PLACE: &str = "OXCCL_TEST_PLACE";

/// A rank that takes this long has hung, unless its test says otherwise.
const HANG: Duration = Duration::from_secs(120);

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
    Crew::start(net, size, &[]).expect_success(0..size);
}

/// Runs `body` as each of `size` processes, of which the `victim` must be killed.
pub fn run_and_lose(net: Net, size: usize, victim: usize, body: impl FnOnce(Communicator)) {
    serve(|place| body(place.join()));
    let mut crew = Crew::start(net, size, &[]);
    crew.expect_killed(victim);
    crew.expect_success((0..size).filter(|&rank| rank != victim));
}

/// The processes of one job. Dropping it kills those that are left.
#[derive(Debug)]
pub struct Crew {
    ranks: Vec<(Child, File)>,
    pub deadline: Instant,
    label: String,
}

impl Crew {
    /// The calling thread has its test's name, and outlives the ranks.
    pub fn start(net: Net, size: usize, arguments: &[u64]) -> Self {
        let (test, id) = (std::thread::current().name().unwrap().to_owned(), uuid::Uuid::new_v4());
        let words: String = arguments.iter().map(|argument| format!(" {argument}")).collect();
        let spawn = |rank| {
            let output = tempfile::tempfile().unwrap();
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["--exact", &test, "--nocapture", "--include-ignored", "--format=terse"]);
            command.env(PLACE, format!("{net} {id} {rank} {size}{words}"));
            command.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
            // SAFETY: it makes one system call.
            unsafe {
                command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?))
            };
            (command.spawn().unwrap(), output)
        };
        let (ranks, label) = ((0..size).map(spawn).collect(), format!("{size} over {net}:{words}"));
        Self { ranks, deadline: Instant::now() + HANG, label }
    }

    pub fn process(&self, rank: usize) -> u32 {
        self.ranks[rank].0.id()
    }

    /// Sends `signal` to `rank`, and says whether it was still there.
    pub fn signal(&mut self, rank: usize, signal: Signal) -> bool {
        let child = &mut self.ranks[rank].0;
        child.try_wait().unwrap().is_none() && kill_process(Pid::from_child(child), signal).is_ok()
    }

    /// What `rank` has printed. It has ended.
    pub fn output(&mut self, rank: usize) -> String {
        let (file, mut output) = (&mut self.ranks[rank].1, String::new());
        file.rewind().and_then(|()| file.read_to_string(&mut output)).unwrap();
        output
    }

    /// What `rank` printed after `key` on its lines that have it.
    pub fn said(&mut self, rank: usize, key: &str) -> Vec<String> {
        self.output(rank).lines().filter_map(|line| Some(line.split_once(key)?.1.into())).collect()
    }

    #[track_caller]
    fn expect(&mut self, rank: usize, is_right: impl Fn(ExitStatus) -> bool) {
        let status = loop {
            match self.ranks[rank].0.try_wait().unwrap() {
                None if Instant::now() < self.deadline => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                status => break status,
            }
        };
        if !status.is_some_and(is_right) {
            let outcome = status.map_or("hung".into(), |status| status.to_string());
            let outputs: String = (0..self.ranks.len())
                .map(|r| format!("--- rank {r}\n{}", self.output(r)))
                .collect();
            panic!("rank {rank} of {}: {outcome}\n{outputs}", self.label);
        }
    }

    #[track_caller]
    pub fn expect_success(&mut self, ranks: impl IntoIterator<Item = usize>) {
        for rank in ranks {
            self.expect(rank, |status| status.success());
        }
    }

    #[track_caller]
    pub fn expect_killed(&mut self, rank: usize) {
        self.expect(rank, |status| status.signal() == Some(Signal::KILL.as_raw()));
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for (child, _) in &mut self.ranks {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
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
