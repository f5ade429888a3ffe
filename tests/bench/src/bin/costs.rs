//! Measures what a communicator costs beside the time of its calls: start-up, memory and idling,
//! and the time of the paths that the comparison with MPI does not take. Each rank is a copy of
//! this program.

use std::process::Command;
use std::time::{Duration, Instant};

use oxccl::ReduceOp::{Max, Sum};
use oxccl::{Communicator, Result, env};
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

fn main() -> Result<()> {
    let Some(task) = std::env::args().nth(1) else {
        let mut starts: Vec<Duration> = (0..21).map(|_| job(8, "start")).collect();
        starts.sort();
        println!(
            "8 processes start, join, pass a barrier and exit: median {:.1?}, worst {:.1?}",
            starts[10], starts[20]
        );
        for (ranks, task) in [
            (2, "memory"),
            (2, "staging"),
            (8, "staging"),
            (64, "staging"),
            (2, "idle"),
            (2, "paths"),
        ] {
            job(ranks, task);
        }
        return Ok(());
    };
    let world = &mut Communicator::from_env()?;
    match task.as_str() {
        "memory" => memory(world),
        "staging" => staging(world),
        "idle" => idle(world),
        "paths" => paths(world),
        _ => world.barrier(),
    }
}

/// Runs `task` on `size` processes, and returns how long they lived.
fn job(size: usize, task: &str) -> Duration {
    let (id, start) = (uuid::Uuid::new_v4().to_string(), Instant::now());
    let spawn = |rank: usize| {
        let variables =
            [(env::JOB, id.clone()), (env::SIZE, size.to_string()), (env::RANK, rank.to_string())];
        Command::new(std::env::current_exe().unwrap()).arg(task).envs(variables).spawn().unwrap()
    };
    for mut rank in (0..size).map(spawn).collect::<Vec<_>>() {
        assert!(rank.wait().unwrap().success());
    }
    start.elapsed()
}

/// Prints the largest of all ranks' `value`.
fn report(world: &mut Communicator, what: &str, value: f64, unit: &str) -> Result<()> {
    let mut largest = [value];
    world.all_reduce_in_place(&mut largest, Max)?;
    if world.rank() == 0 {
        println!("{} ranks, {what}: {:.2} {unit}", world.size(), largest[0]);
    }
    Ok(())
}

fn memory(world: &mut Communicator) -> Result<()> {
    let resident = || Process::myself().unwrap().status().unwrap().vmrss.unwrap() as f64;
    let mut values = vec![0f32; 2000];
    let mut calls = |count| {
        (0..count).try_for_each(|call| world.all_reduce_in_place(&mut values[call % 2000..], Sum))
    };
    calls(10_000)?;
    resident();
    let before = resident();
    calls(1_000_000)?;
    let growth = resident() - before;
    report(world, "growth in resident memory over a million calls of 2,000 sizes", growth, "KiB")
}

fn staging(world: &mut Communicator) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    report(world, "shared memory that a rank has resident after joining", shared(), "MiB")?;
    let len = (16 << 20) / size * size;
    let (input, mut output) = (vec![1f32; len], vec![0f32; len]);
    world.all_reduce(&input, &mut output, Sum)?;
    world.all_to_all(&input, &mut output)?;
    world.all_gather(&input[..len / size], &mut output)?;
    world.queue(|queue| {
        for (peer, block) in output.chunks_mut(len / size).enumerate() {
            queue.send(&input[..len / size], (rank + peer) % size, 0)?;
            queue.receive(block, (rank + size - peer) % size, 0)?;
        }
        Ok(())
    })?;
    report(world, "shared memory that a rank has resident after 64 MiB calls", shared(), "MiB")
}

/// The MiB of the communicator's memory file that this process has touched.
fn shared() -> f64 {
    let maps = Process::myself().unwrap().smaps().unwrap();
    let segment =
        maps.iter().find(|map| format!("{:?}", map.pathname).contains("oxccl-segment")).unwrap();
    segment.extension.map["Rss"] as f64 / f64::from(1 << 20)
}

fn idle(world: &mut Communicator) -> Result<()> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    for (pause, calls) in [(Duration::from_secs(2), 1), (Duration::from_millis(10), 200)] {
        let (start, before) = (Instant::now(), used());
        for _ in 0..calls {
            if world.rank() == 0 {
                std::thread::sleep(pause);
            }
            world.broadcast(&mut [0u8], 0)?;
        }
        let share = if world.rank() == 0 {
            0.0
        } else {
            (used() - before).div_duration_f64(start.elapsed())
        };
        report(world, &format!("waiting {pause:?} for each call"), 100.0 * share, "% of a core")?;
    }
    Ok(())
}

fn paths(world: &mut Communicator) -> Result<()> {
    type Path = fn(&mut Communicator, &mut [f32], usize) -> Result<()>;
    const CALLS: usize = 20_000;
    let paths: [(&str, Path); 5] = [
        ("8 B all-reduce", |world, values, _| world.all_reduce_in_place(&mut values[..2], Sum)),
        ("all-reduce of 4 to 400 B, 100 sizes in turn", |world, values, call| {
            world.all_reduce_in_place(&mut values[..=call % 100], Sum)
        }),
        // Each call puts its result somewhere else, so none has a cached plan.
        ("4 B all-gather-v, never cached", |world, values, call| {
            world.all_gather_v(&[0.0], values, oxccl::Blocks::placed(&[1, 1], &[0, call + 1]))
        }),
        ("8 B all-reduce, in a queue of its own", |world, values, _| {
            world.queue(|queue| queue.all_reduce_in_place(&mut values[..2], Sum).map(drop))
        }),
        ("8 B message, one way", |world, values, call| {
            let peer = 1 - world.rank();
            if call % 2 == peer {
                world.send(&values[..2], peer, 0)
            } else {
                world.receive(&mut values[..2], peer, 0)
            }
        }),
    ];
    let mut values = vec![0f32; CALLS + 1];
    let mut times = [const { Vec::new() }; 5];
    for _ in 0..11 {
        for ((_, path), times) in paths.iter().zip(&mut times) {
            let start = Instant::now();
            (0..CALLS).try_for_each(|call| path(world, &mut values, call))?;
            times.push(start.elapsed());
        }
    }
    for ((name, _), mut times) in paths.into_iter().zip(times) {
        times.sort();
        report(world, name, times[5].as_secs_f64() * 1e6 / CALLS as f64, "us a call")?;
    }
    Ok(())
}
