//! The soak's calls on hosts made of namespaces, through outages. Each job ends in another way.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use oxccl::ErrorKind::PeerLost;
use oxccl::{Communicator, Result};
use oxccl_tests::each;
use strum::VariantArray;

use crate::crew::kill_self_after;
use crate::outages::{Cluster, Steps, act};
use crate::soak::{StandingReceives, Traffic};
use crate::{amount, expect_error};

/// Ranks on each host. The victim has the last to itself.
const LAYOUT: [usize; 3] = [2, 1, 1];
const VICTIM: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
enum Ending {
    /// All close, and each host's network goes as its ranks exit.
    Orderly,
    /// The victim is killed in the midst of its calls, and its network then goes.
    ContainerKilled,
    HostVanishes,
}

fn ending(case: u64) -> Ending {
    Ending::VARIANTS[case as usize % Ending::VARIANTS.len()]
}

/// Makes calls until the job ends, and counts them in `done`.
fn work(world: &mut Communicator, steps: &Steps, case: u64, done: &mut u64) -> Result<()> {
    let (traffic, mut common) = (Traffic::new(false, 200), Rng::with_seed(case));
    let standing = StandingReceives::post(world)?;
    steps.mark(&format!("ready {}", world.rank()));
    loop {
        let mut is_over = [u8::from(steps.has("end"))];
        world.broadcast(&mut is_over, 0)?;
        match (is_over, ending(case)) {
            ([1], Ending::Orderly) => return standing.finish(world),
            ([1], Ending::ContainerKilled) if world.rank() == VICTIM => {
                kill_self_after(Duration::from_micros(case % 3000))
            }
            _ => {}
        }
        for _ in 0..20 {
            *done += traffic.step(world, common.u64(..))?;
        }
        world.barrier()?;
        steps.mark("progress");
        // Several jobs run at once.
        sleep(Duration::from_millis(10));
    }
}

/// Runs one job, and says what happened to it.
fn run_job(case: u64) -> String {
    let (mut cluster, mut random) = (Cluster::start(&LAYOUT, case, None), Rng::with_seed(case));
    let longest = Duration::from_secs(amount("OUTAGE", 1));
    let outages = [random.f64().powi(3), random.f64()].map(|share| longest.mul_f64(share));
    for outage in outages {
        let host = random.usize(..LAYOUT.len());
        cluster.job.hosts().cut_off(host);
        sleep(outage);
        cluster.job.hosts().reconnect(host);
        cluster.steps.clear("progress");
        cluster.steps.wait("progress");
        // Otherwise a host could seem to have had one long outage.
        sleep(outage / 3);
    }
    cluster.steps.mark("end");
    let start = Instant::now();
    match ending(case) {
        Ending::Orderly => cluster.job.expect_success([VICTIM]),
        Ending::ContainerKilled => cluster.job.expect_killed(VICTIM),
        Ending::HostVanishes => {}
    }
    cluster.remove_network(LAYOUT.len() - 1);
    cluster.job.expect_success(0..VICTIM);
    let (ending, calls, took) = (ending(case), cluster.steps.read("calls"), start.elapsed());
    assert!(took < Duration::from_secs(90), "{ending:?} took {took:?}");
    format!("{calls} operations, outages of {outages:.1?}, {ending:?}: over in {took:.1?}")
}

#[test]
fn soak_through_outages() {
    act(|mut world, steps, case| {
        let mut done = 0;
        let outcome = work(&mut world, &steps, case, &mut done);
        if world.rank() == 0 {
            steps.write("calls", &done.to_string());
        }
        let loss = match ending(case) {
            Ending::Orderly => return outcome.unwrap(),
            _ if world.rank() == VICTIM => return,
            Ending::ContainerKilled => "rank 3 exited or was killed",
            Ending::HostVanishes => "rank 3 vanished",
        };
        expect_error(outcome, PeerLost, &[loss]);
    });
    // Jobs mostly wait, so they run together. The third is the first to wait for the host timeout.
    let first = 3 * u64::from(Rng::with_seed(amount("SEED", 0)).u32(..));
    each(first..first + amount("CLUSTERS", 2), |case| println!("{}", run_job(case)));
}
