//! Kills at random moments: while joining, in calls and while leaving.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use oxccl::{Buffer, ErrorKind, Result};
use oxccl_tests::each;

use crate::crew::{self, Place, kill_self_after, serve};
use crate::soak::Traffic;
use crate::usage::Usage;
use crate::{Net, amount, expect_blame, time_limit};

over_each_net! {
    kills
    killing_every_rank_leaves_nothing_in_the_way
}

/// A rank that dies before anyone has heard of it is only found to be missing.
const JOIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Jobs mostly wait, so several run at once.
const WORKERS: u64 = 4;

/// Each phase of a rank's life, and about the most microseconds that it takes on an idle host.
const PHASES: [(&str, u64); 4] =
    [("joining", 4000), ("calling", 4000), ("splitting", 4000), ("leaving", 300)];

/// Goes through the phases. The `doomed` one starts a timer.
fn live(place: &Place, seed: u64, doomed: Option<usize>) -> Result<()> {
    let enter = |phase: usize| {
        let (name, micros) = PHASES[phase];
        println!("phase: {name}");
        if doomed == Some(phase) {
            let share = Rng::with_seed(seed + place.rank as u64).f64().powi(2);
            kill_self_after(Duration::from_micros(micros).mul_f64(share));
        }
    };
    let (traffic, config) = (Traffic::new(place.net == Net::Shm, 40), place.net.config());
    let id = format!("{}/{seed}", place.id);
    enter(0);
    let mut world = config.join_timeout(JOIN_TIMEOUT).join(&id, place.rank, place.size)?;
    enter(1);
    (0..12).try_for_each(|step| traffic.step(&mut world, seed + step).map(drop))?;
    enter(2);
    // The same ranks with the same numbers, so that either may name the victim.
    let mut group = world.split(0, 0)?;
    traffic.step(&mut group, seed)?;
    enter(3);
    drop((group, world));
    println!("phase: left");
    Ok(())
}

fn rank(place: Place) {
    let [seed, victim, phase] = place.arguments[..] else { panic!() };
    // The library's threads and memory are then there, and the ranks start together.
    drop(Buffer::<u8>::zeroed(1).unwrap());
    place.join().barrier().unwrap();
    let (before, is_victim) = (Usage::now(), place.rank as u64 == victim);
    let outcome = live(&place, seed, is_victim.then_some(phase as usize));
    if is_victim {
        outcome.unwrap();
        std::thread::sleep(Duration::MAX);
    } else if let Err(error) = outcome {
        println!("outcome: {:?}\n{error}", error.kind());
        let is_missing =
            error.kind() == ErrorKind::Timeout && error.to_string().contains("could not join");
        assert!(error.kind() == ErrorKind::PeerLost || is_missing && phase == 0);
        expect_blame(&error, victim);
    }
    before.expect_no_growth(64 << 10);
}

fn kills(net: Net) {
    serve(rank);
    let (count, start) = (amount("KILLS", 12), Instant::now());
    let kill = |number: u64| {
        let mut random = Rng::with_seed(amount("SEED", 0) << 32 | number);
        let size = random.usize(2..=8);
        let (victim, phase) = (random.usize(0..size), random.u64(0..PHASES.len() as u64));
        let mut crew = crew::start(net, size, &[random.u32(..).into(), victim as u64, phase]);
        crew.expect_killed(victim);
        let death = Instant::now();
        crew.expect_success((0..size).filter(|&rank| rank != victim));
        let (phase, delay) = (crew.said(victim, "phase: ").pop().unwrap(), death.elapsed());
        let outcome = crew.said((victim + 1) % size, "outcome: ").pop().unwrap_or("Ok".into());
        (phase, outcome, delay)
    };
    let kills = each(0..WORKERS, |first| {
        let numbers = (first..count).step_by(WORKERS as usize);
        Vec::from_iter(numbers.take_while(|_| start.elapsed() < time_limit()).map(kill))
    });
    let (mut tally, mut slowest) = (BTreeMap::new(), Duration::ZERO);
    for (phase, outcome, delay) in kills.concat() {
        *tally.entry(format!("{phase}: {outcome}")).or_insert(0) += 1;
        if phase != "joining" {
            slowest = slowest.max(delay);
        }
    }
    let count: u64 = tally.values().sum();
    println!("{count} kills over {net}, by phase and by what the next rank saw: {tally:?}");
    println!("once joined, all survivors had exited within {slowest:.0?} of the death");
}

/// Every job has the same id, and the last one lives.
fn killing_every_rank_leaves_nothing_in_the_way(net: Net) {
    serve(|place| {
        let [job, round] = place.arguments[..] else { panic!() };
        place.join().barrier().unwrap();
        let doomed = (round < 20).then_some(round as usize % 2);
        let outcome = live(&Place { id: job.to_string(), ..place }, 0, doomed);
        // It fails on a mapping that could outlive the process.
        Usage::now();
        doomed.map_or_else(|| outcome.unwrap(), |_| kill_self_after(Duration::from_nanos(1)));
        doomed.inspect(|_| std::thread::sleep(Duration::MAX));
    });
    let job = fastrand::u64(..);
    for round in 0..20 {
        let mut crew = crew::start(net, 4, &[job, round]);
        (0..4).for_each(|rank| crew.expect_killed(rank));
    }
    crew::start(net, 4, &[job, 20]).expect_success(0..4);
}
