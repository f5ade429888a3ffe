//! Links that fail for a while or for good, between hosts made of namespaces.
//!
//! These mostly sleep. So they have a short outage and a short host timeout, unless `make soak`
//! asks for the manual's figures.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use oxccl::ErrorKind::{PeerLost, Timeout};
use oxccl::ReduceOp::Sum;
use oxccl::{Communicator, Config, Result};
use oxccl_tests::aicpu::output;
use oxccl_tests::{Hosts, Job, each, expect_refusal, kill_self, until_error};
use tempfile::TempDir;

use crate::{Net, amount, expect_cause, expect_error};

const FOLDER: &str = "OXCCL_TEST_FOLDER";
const CASE: &str = "OXCCL_TEST_CASE";

/// A test that has waited this long for a step has hung.
const HANG: Duration = Duration::from_secs(240);

/// Long enough for the hosts to give up on each other's addresses, so that dials fail.
fn outage() -> Duration {
    Duration::from_secs(amount("OUTAGE", 5))
}

/// The host timeout of a test that has to wait for it.
fn host_timeout() -> Duration {
    Duration::from_secs(amount("HOST_TIMEOUT", 4))
}

/// How a test and its ranks tell each other of their steps: by files, which need no network.
pub struct Steps(PathBuf);

impl Steps {
    pub fn mark(&self, step: &str) {
        self.write(step, "");
    }

    pub fn write(&self, step: &str, note: &str) {
        std::fs::write(self.0.join(step), note).unwrap();
    }

    pub fn read(&self, step: &str) -> String {
        std::fs::read_to_string(self.0.join(step)).unwrap()
    }

    /// Unmarks `step`, once it has been marked.
    pub fn clear(&self, step: &str) {
        self.wait(step);
        std::fs::remove_file(self.0.join(step)).unwrap();
    }

    pub fn has(&self, step: &str) -> bool {
        self.0.join(step).exists()
    }

    pub fn wait(&self, step: &str) {
        let start = Instant::now();
        while !self.has(step) {
            assert!(start.elapsed() < HANG, "{step} never came");
            sleep(Duration::from_millis(5));
        }
    }

    /// In a rank: tells the test that it is ready, and waits until the fault has been made.
    fn await_fault(&self, world: &Communicator) {
        self.mark(&format!("ready {}", world.rank()));
        self.wait("fault");
    }
}

/// In a rank, runs `body` with its communicator, steps and case, and exits. No call times out.
pub fn act(body: impl FnOnce(Communicator, Steps, u64)) {
    Job::act(|_| {
        let variable = |name| std::env::var(name).unwrap();
        let world = Config::new().timeout(HANG).from_env().unwrap();
        body(world, Steps(variable(FOLDER).into()), variable(CASE).parse().unwrap());
    });
}

/// A job whose ranks [`act`].
pub struct Cluster {
    pub job: Job,
    pub steps: Steps,
    _folder: TempDir,
}

impl Cluster {
    /// Starts ranks, and waits until they are ready. `layout` has each host's number of them. The
    /// host timeout is the default unless given.
    pub fn start(layout: &[usize], case: u64, host_timeout: Option<Duration>) -> Self {
        let folder = TempDir::new().unwrap();
        let seconds = host_timeout.map(|timeout| timeout.as_secs().to_string()).unwrap_or_default();
        let job = Job::on(Hosts::new(layout.len()), layout, |_, rank| {
            rank.env(FOLDER, folder.path()).env(CASE, case.to_string());
            rank.env("OXCCL_HOST_TIMEOUT", &seconds);
        });
        let steps = Steps(folder.path().into());
        (0..layout.iter().sum()).for_each(|rank: usize| steps.wait(&format!("ready {rank}")));
        Self { job, steps, _folder: folder }
    }

    /// Makes the fault of most tests: host 1 is cut off.
    fn make_fault(&self) {
        self.job.hosts().cut_off(1);
        self.steps.mark("fault");
    }

    /// Takes away the network of a container whose process has ended.
    pub fn remove_network(&self, host: usize) {
        self.job.hosts().shell(host, "ip link delete eth0");
    }
}

/// Ranks 0 and 1 exchange messages, and then all add.
fn exchange(world: &mut Communicator) -> Result<()> {
    let (rank, mut values) = (world.rank(), vec![1u32; 50_000]);
    if rank < 2 {
        let mut value = [0u32];
        world.send(&[rank as u32 + 5], 1 - rank, 0)?;
        world.receive(&mut value, 1 - rank, 0)?;
        assert_eq!(value, [6 - rank as u32]);
    }
    world.all_reduce_in_place(&mut values, Sum)?;
    assert!(values.iter().all(|&value| value == world.size() as u32));
    Ok(())
}

/// The outage meets connections in use, or else their dials. Packets are lost on the way, or else
/// the host's own link is down.
#[test]
fn an_outage_is_survived() {
    act(|mut world, steps, case| {
        if case & 1 == 0 {
            exchange(&mut world).unwrap();
        }
        steps.await_fault(&world);
        exchange(&mut world).unwrap();
    });
    each(0..4, |case| {
        let mut cluster = Cluster::start(&[1, 1], case, None);
        let hosts = cluster.job.hosts();
        (0..2).for_each(|host| hosts.shell(host, "ip neighbour flush all"));
        if case < 2 {
            hosts.cut_off(1)
        } else {
            hosts.shell(1, "ip link set eth0 down")
        }
        cluster.steps.mark("fault");
        sleep(outage());
        if case < 2 {
            hosts.reconnect(1)
        } else {
            hosts.shell(1, "ip link set eth0 up")
        }
        cluster.job.expect_success(0..2);
    });
}

/// Together they are longer than the host timeout, and TCP makes no attempt between them: it sends
/// again after 6.2 s and then 12.6 s.
#[test]
#[ignore = "it takes half a minute, so `make soak` runs it"]
fn two_outages_are_not_taken_for_one() {
    act(|mut world, steps, _| {
        exchange(&mut world).unwrap();
        steps.await_fault(&world);
        exchange(&mut world).unwrap();
    });
    let mut cluster = Cluster::start(&[1, 1], 0, Some(Duration::from_secs(12)));
    cluster.make_fault();
    sleep(Duration::from_secs(7));
    cluster.job.hosts().reconnect(1);
    sleep(Duration::from_secs(4));
    cluster.job.hosts().cut_off(1);
    sleep(Duration::from_secs(3));
    cluster.job.hosts().reconnect(1);
    cluster.job.expect_success(0..2);
}

/// The ways in which rank 0 may need `peer`. The first is a collective.
fn need(world: &mut Communicator, peer: usize, case: u64) -> Result<()> {
    match case % 4 {
        0 => world.broadcast(&mut [0u8], peer),
        1 => world.receive(&mut [0u8], peer, 0),
        2 => world.receive_any(&mut [0u8], 0).map(drop),
        _ => world.send(&vec![0u8; 48 << 20], peer, 0),
    }
}

#[test]
fn a_host_that_vanishes_is_named_whatever_the_timeout() {
    act(|mut world, steps, case| {
        if case >= 4 {
            exchange(&mut world).unwrap();
        }
        steps.await_fault(&world);
        if world.rank() == 0 {
            let start = Instant::now();
            let words = ["rank 1 vanished from the network", &Hosts::address(1).to_string()];
            expect_cause(need(&mut world, 1, case), PeerLost, 1, &words);
            // With the default host timeout, this is the manual's figure.
            assert!(start.elapsed() < Duration::from_secs(90));
            steps.write("named", &format!("{:.1?}", start.elapsed()));
        }
        steps.wait("named");
    });
    each(0..8, |case| {
        let mut cluster = Cluster::start(&[1, 1, 1], case, Some(host_timeout()));
        cluster.make_fault();
        cluster.job.expect_success([0]);
        println!("case {case}: named after {}", cluster.steps.read("named"));
    });
}

#[test]
fn a_host_that_vanishes_is_found_by_the_timeout() {
    act(|mut world, steps, _| {
        exchange(&mut world).unwrap();
        steps.mark(&format!("ready {}", world.rank()));
        world.set_timeout(Duration::from_secs(2));
        let outcome = until_error(|| world.barrier());
        expect_error(outcome, Timeout, &["rank 2 had stopped, or could not be reached"]);
    });
    let mut cluster = Cluster::start(&[1, 1, 1], 0, None);
    cluster.job.hosts().cut_off(2);
    cluster.job.expect_success(0..2);
}

/// Rank 3 has had no dealings with rank 0, nor do they watch each other. The others make no call.
#[test]
fn a_killed_container_is_named_though_its_network_goes() {
    act(|mut world, steps, case| {
        steps.mark(&format!("ready {}", world.rank()));
        match world.rank() {
            3 => {
                steps.wait("kill");
                kill_self()
            }
            0 => {
                steps.wait("fault");
                expect_error(need(&mut world, 3, case), PeerLost, &["rank 3 exited or was killed"]);
                steps.mark("named");
            }
            _ => steps.wait("named"),
        }
    });
    each(0..4, |case| {
        let mut cluster = Cluster::start(&[1; 6], case, None);
        cluster.steps.mark("kill");
        cluster.job.expect_killed(3);
        cluster.remove_network(3);
        cluster.steps.mark("fault");
        cluster.job.expect_success([0, 1, 2, 4, 5]);
    });
}

/// Rank 1 is stopped, or else busy, for twice the host timeout. Rank 0 waits for it meanwhile.
#[test]
fn a_rank_that_is_stopped_or_busy_is_not_taken_for_dead() {
    Job::act(|_| {
        let (mut world, case) =
            (oxccl_tests::config().timeout(HANG).from_env().unwrap(), std::env::var(CASE));
        let mut data = vec![1u8; 48 << 20];
        if world.rank() == 0 {
            world.send(&data, 1, 0).unwrap();
        } else {
            let pause = 2 * host_timeout();
            if case.unwrap() == "0" {
                let (seconds, own) = (pause.as_secs(), std::process::id());
                let script = format!("kill -STOP {own}; sleep {seconds}; kill -CONT {own}");
                output(Command::new("sh").args(["-c", &script]));
            } else {
                sleep(pause);
            }
            world.receive(&mut data, 0, 0).unwrap();
        }
        exchange(&mut world).unwrap();
    });
    each(0..2, |case| {
        // On loopback, since `nsenter` stops for good when its child does.
        let mut job = Job::here(2, |_, rank| {
            rank.env(oxccl::env::PRETEND_HOSTS, "1").env(CASE, case.to_string());
            rank.env("OXCCL_HOST_TIMEOUT", host_timeout().as_secs().to_string());
        });
        job.expect_success(0..2);
    });
}

/// Rank 0's last call returns during an outage. If it then exits, its network goes with it.
#[test]
fn closing_waits_until_the_peers_have_the_data() {
    act(|mut world, steps, case| {
        exchange(&mut world).unwrap();
        steps.await_fault(&world);
        let (rank, mut values) = (world.rank(), [world.rank() as u32 + 1; 1000]);
        match (case, rank) {
            (0, _) => world.broadcast(&mut values, 0).unwrap(),
            (_, 0) => world.send(&values, 1, 0).unwrap(),
            _ => world.receive(&mut values, 0, 0).unwrap(),
        }
        assert_eq!(values, [1; 1000]);
        drop(world);
        steps.mark(&format!("closed {rank}"));
    });
    each(0..2, |case| {
        let mut cluster = Cluster::start(&[1, 1], case, None);
        cluster.make_fault();
        sleep(outage());
        assert!(!cluster.steps.has("closed 0"), "its data cannot have arrived");
        cluster.job.hosts().reconnect(1);
        cluster.job.expect_success([0]);
        cluster.remove_network(0);
        cluster.job.expect_success([1]);
    });
}

#[test]
fn closing_ends_though_a_peer_has_vanished() {
    act(|mut world, steps, _| {
        exchange(&mut world).unwrap();
        steps.await_fault(&world);
        if world.rank() == 0 {
            world.send(&[0u8], 1, 0).unwrap();
            drop(world);
            steps.mark("closed");
        }
        steps.wait("closed");
    });
    let mut cluster = Cluster::start(&[1, 1], 0, Some(host_timeout()));
    cluster.make_fault();
    cluster.steps.wait("closed");
    cluster.job.expect_success(0..2);
}

#[test]
fn a_host_timeout_that_is_no_number_is_refused() {
    Job::act(|_| {
        let words = "`OXCCL_HOST_TIMEOUT` is \"1 min\"; expected whole seconds from 3 to 86400";
        expect_refusal(Net::Tcp.config().local(2), "OXCCL_HOST_TIMEOUT", words);
    });
    Job::here(1, |_, rank| _ = rank.env("OXCCL_HOST_TIMEOUT", "1 min")).expect_success([0]);
}
