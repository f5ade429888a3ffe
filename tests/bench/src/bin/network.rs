//! Measures what the comparison with MPI does not, over TCP: start-up and its growth, a slow link,
//! idling, and how soon a death is reported. Each rank is a copy of this program.
//!
//! usage: network [start | growth | link | idle | death | rounds]...

use std::process::Command;
use std::time::{Duration, Instant};

use oxccl::ReduceOp::{Max, Sum};
use oxccl::{Communicator, Operation, Result, env};
use oxccl_tests::{Hosts, kill_self, loopback};
use rustix::time::{ClockId, clock_gettime};

/// What `tc` lets each host send, in bytes a second, with all headers.
const LINK: f64 = 1e9 / 8.0;

fn main() -> Result<()> {
    let mut tasks: Vec<String> = std::env::args().skip(1).collect();
    if env::is_launched() {
        let world = &mut Communicator::from_env()?;
        return match tasks[0].as_str() {
            "growth" => Ok(()),
            "link" => link(world),
            "idle" => idle(world),
            "death" => death(world),
            "rounds" => rounds(world),
            _ => world.barrier(),
        };
    }
    if tasks.is_empty() {
        tasks = ["start", "growth", "link", "idle", "death", "rounds"].map(String::from).into();
    }
    for task in &tasks {
        match task.as_str() {
            "start" => start(),
            "growth" => growth(),
            "link" => [&[1, 1][..], &[2, 2], &[1, 1, 1, 1]].into_iter().for_each(shaped),
            "rounds" => {
                [2, 4, 8, 16, 32, 64].into_iter().for_each(|size| _ = on_loopback(size, 1, task))
            }
            _ => _ = on_loopback(if task == "death" { 4 } else { 2 }, 1, task),
        }
    }
    Ok(())
}

/// Runs `task` on `size` processes, and returns how long they lived.
fn job(size: usize, task: &str, command: impl Fn(usize) -> Command) -> Duration {
    let start = Instant::now();
    let spawn = |rank: usize| {
        let place = [(env::SIZE, size.to_string()), (env::RANK, rank.to_string())];
        command(rank).arg(task).envs(place).spawn().unwrap()
    };
    for (rank, mut child) in (0..size).map(spawn).enumerate().collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success() || (task, rank) == ("death", 0));
    }
    start.elapsed()
}

fn on_loopback(size: usize, ranks_a_host: usize, task: &str) -> Duration {
    let master = loopback();
    job(size, task, |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .env(env::MASTER_ADDR, master.ip().to_string())
            .env(env::MASTER_PORT, master.port().to_string());
        command.env(env::PRETEND_HOSTS, ranks_a_host.to_string());
        command
    })
}

fn start() {
    for ranks_a_host in [1, 8] {
        let mut times: Vec<_> = (0..5).map(|_| on_loopback(64, ranks_a_host, "start")).collect();
        times.sort();
        println!(
            "64 processes, {ranks_a_host} a host, start, join, pass a barrier and exit: median {:.0?}, worst {:.0?}",
            times[2], times[4]
        );
    }
}

/// The processor time of whole jobs, which should double with their size.
fn growth() {
    let spent = || {
        let own = procfs::process::Process::myself().and_then(|own| own.stat()).unwrap();
        (own.cutime + own.cstime) as f64 / procfs::ticks_per_second() as f64
    };
    for (ranks_a_host, size) in
        [512, 8].into_iter().flat_map(|n| [128, 256, 512].map(|size| (n, size)))
    {
        let before = spent();
        on_loopback(size, ranks_a_host, "growth");
        let (seconds, hosts) = (spent() - before, size.div_ceil(ranks_a_host));
        println!("{size} processes on {hosts} hosts start, join and exit: {seconds:.2} s of CPU");
    }
}

fn shaped(layout: &[usize]) {
    let hosts = Hosts::new(layout.len());
    let homes: Vec<_> = (0..layout.len()).flat_map(|host| vec![host; layout[host]]).collect();
    for host in 0..layout.len() {
        hosts.shell(host, "tc qdisc add dev eth0 root tbf rate 1gbit burst 128kb latency 50ms");
    }
    job(homes.len(), "link", |rank| {
        let mut command = hosts.command(homes[rank], std::env::current_exe().unwrap());
        command.env(env::MASTER_ADDR, Hosts::address(0).to_string()).env(env::MASTER_PORT, "29500");
        command
    });
}

/// The largest of all ranks' `value`.
fn largest(world: &mut Communicator, value: f64) -> Result<f64> {
    let mut largest = [value];
    world.all_reduce_in_place(&mut largest, Max).map(|()| largest[0])
}

/// The median of the slowest rank's seconds for `call`.
fn time(
    world: &mut Communicator,
    times: usize,
    mut call: impl FnMut(&mut Communicator) -> Result<()>,
) -> Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..times {
        world.barrier()?;
        let start = Instant::now();
        call(world)?;
        seconds.push(largest(world, start.elapsed().as_secs_f64())?);
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[times / 2])
}

fn link(world: &mut Communicator) -> Result<()> {
    let (input, mut output) = (vec![1f32; 16 << 20], vec![0f32; 16 << 20]);
    let seconds = time(world, 3, |world| world.all_reduce(&input, &mut output, Sum))?;
    assert!(output.iter().all(|&sum| sum == world.size() as f32));
    // No all-reduce sends less from each host.
    let hosts = f64::from(world.hosts().iter().max().unwrap() + 1);
    let bound = 2.0 * (hosts - 1.0) / hosts * size_of_val(&input[..]) as f64 / LINK;
    if world.rank() == 0 {
        println!(
            "{} ranks on {hosts} hosts at 1 Gbit/s, 64 MiB all-reduce: {seconds:.3} s, {:.1}% of the link's bound",
            world.size(),
            100.0 * bound / seconds
        );
    }
    Ok(())
}

fn idle(world: &mut Communicator) -> Result<()> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    for (pause, calls) in [(Duration::from_secs(2), 1), (Duration::from_millis(10), 200)] {
        let (start, before, is_root) = (Instant::now(), used(), world.rank() == 0);
        for _ in 0..calls {
            if is_root {
                std::thread::sleep(pause);
            }
            world.broadcast(&mut [0u8], 0)?;
        }
        let share = (used() - before).div_duration_f64(start.elapsed());
        if !is_root {
            println!("waiting {pause:?} for each call: {:.2}% of a core", 100.0 * share);
        }
    }
    Ok(())
}

fn death(world: &mut Communicator) -> Result<()> {
    world.barrier().and_then(|()| world.barrier())?;
    if world.rank() == 0 {
        kill_self();
    }
    let (start, error) = (Instant::now(), world.barrier().unwrap_err());
    assert_eq!(error.rank(), Some(0));
    println!("rank {} names the rank that was killed after {:.0?}", world.rank(), start.elapsed());
    Ok(())
}

fn rounds(world: &mut Communicator) -> Result<()> {
    let mut values = vec![0i32; world.size()];
    let seconds = time(world, 5, |world| {
        (0..10).try_for_each(|_| world.all_reduce_in_place(&mut values, Sum))
    })?;
    let choice = world.selector().select(Operation::AllReduce, size_of_val(&values[..]) as u64)?;
    let name = oxccl::registry::name(choice.algorithm());
    if world.rank() == 0 {
        println!(
            "{} hosts, all-reduce of an i32 each: {:.1} us by {name}",
            world.size(),
            seconds * 1e5
        );
    }
    Ok(())
}
