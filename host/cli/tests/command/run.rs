//! `oxccl run`, with shell scripts as ranks.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use oxccl_tests::eventually;
use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{OXCCL, ended, oxccl};

fn start(ranks: u32, script: &str) -> Child {
    let mut command = oxccl(&format!("run -n {ranks} -- sh -c"));
    command.args([script, OXCCL]).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The first `count` lines that the ranks print.
fn lines(job: &mut Child, count: usize) -> Vec<String> {
    BufReader::new(job.stdout.as_mut().unwrap()).lines().take(count).map(Result::unwrap).collect()
}

fn have_ended(pids: &[String]) -> bool {
    let stat = |pid: &String| Process::new(pid.parse().unwrap())?.stat();
    pids.iter().flat_map(stat).all(|stat| stat.state == 'Z')
}

fn pid(text: &str) -> Pid {
    Pid::from_raw(text.parse().unwrap()).unwrap()
}

/// Waits until `keeper` has started the ranks, left their process group, and gone to sleep.
fn await_start(keeper: Pid) {
    let process = Process::new(keeper.as_raw_pid()).unwrap();
    while process.stat().map(|it| (it.pgrp, it.state)).unwrap() != (process.pid, 'S') {
        std::thread::yield_now();
    }
}

/// Prints the ids of a process in a session of its own, and of a grandchild.
const OFFSPRING: &str = "setsid sleep 100 & echo $!
    echo $( (sleep 100 >/dev/null & echo $!; exec >/dev/null; wait) & )";

#[test]
fn each_rank_learns_its_place_and_the_first_gets_the_input() {
    let mut job = start(3, r#"read line; echo "$OXCCL_RANK/$OXCCL_SIZE:$line""#);
    job.stdin.take().unwrap().write_all(b"one\ntwo\n").unwrap();
    let mut found = lines(&mut job, 3);
    found.sort();
    assert_eq!(found, ["0/3:one", "1/3:", "2/3:"]);
    assert!(job.wait().unwrap().success());
}

#[test]
fn the_first_failure_stops_the_rest_and_gives_the_status() {
    for (failure, status, words) in [
        ("exit 7", 7, "rank 1 exited with status 7"),
        ("kill -USR2 $$", 140, "rank 1 was ended by SIGUSR2"),
    ] {
        // Rank 2 will not stop when asked.
        let script =
            format!("case $OXCCL_RANK in 1) {failure};; 2) trap '' TERM;; esac; sleep 100");
        let output = start(3, &script).wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert!(String::from_utf8_lossy(&output.stderr).contains(words));
    }
}

#[test]
fn signals_are_passed_on() {
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let mut job =
            start(2, &format!("trap 'echo got; exit 0' {name}; echo ready; sleep 100 & wait"));
        assert_eq!(lines(&mut job, 2), ["ready"; 2]);
        kill_process(Pid::from_child(&job), signal).unwrap();
        assert_eq!(lines(&mut job, 3), ["got"; 2]);
        assert!(job.wait().unwrap().success());
    }
}

#[test]
fn a_signal_to_the_group_reaches_each_rank_once() {
    // Rank 1 leaves the group. The keeper is stopped until rank 0 has had the signal, since two that
    // came together would count as one.
    let script = r#"export BODY='trap "echo once" USR1; trap "echo end; exit" USR2; echo $PPID
        sleep 100 >/dev/null & while :; do wait; sleep 0.01; done'
        if [ $OXCCL_RANK = 0 ]; then exec sh -c "$BODY"; else exec setsid sh -c "$BODY"; fi"#;
    let mut job = start(2, script);
    let (keeper, launcher) = (lines(&mut job, 2).remove(0), Pid::from_child(&job));
    await_start(pid(&keeper));
    let mut output = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
    kill_process(pid(&keeper), Signal::STOP).unwrap();
    kill_process_group(launcher, Signal::USR1).unwrap();
    assert_eq!(output.next().unwrap(), "once");
    kill_process(pid(&keeper), Signal::CONT).unwrap();
    assert_eq!(output.next().unwrap(), "once");
    kill_process(launcher, Signal::USR2).unwrap();
    assert_eq!(output.collect::<Vec<_>>(), ["end"; 2]);
    job.wait().unwrap();
}

#[test]
fn a_signal_to_the_keeper_and_its_children_reaches_a_rank_once() {
    // As when a batch system signals each process of a job. The keeper is stopped until the rank
    // has had the signal, since two that came together would count as one.
    let script = r#"trap "echo once" USR1; trap "echo end; exit" USR2; echo $PPID
        sleep 100 >/dev/null & while :; do wait; sleep 0.01; done"#;
    let mut job = start(1, script);
    let keeper = pid(&lines(&mut job, 1)[0]);
    await_start(keeper);
    let mut output = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
    kill_process(keeper, Signal::STOP).unwrap();
    let all = procfs::process::all_processes().unwrap().filter_map(|one| one.ok()?.stat().ok());
    for child in all.filter(|one| one.ppid == keeper.as_raw_pid()) {
        kill_process(Pid::from_raw(child.pid).unwrap(), Signal::USR1).unwrap();
    }
    assert_eq!(output.next().unwrap(), "once");
    kill_process(keeper, Signal::USR1).unwrap();
    kill_process(keeper, Signal::CONT).unwrap();
    kill_process(Pid::from_child(&job), Signal::USR2).unwrap();
    assert_eq!(output.collect::<Vec<_>>(), ["end"]);
    job.wait().unwrap();
}

#[test]
fn nothing_that_a_rank_started_is_left() {
    let mut job = start(2, OFFSPRING);
    let pids = lines(&mut job, 4);
    assert!(job.wait().unwrap().success());
    assert!(pids.len() == 4 && have_ended(&pids));
}

#[test]
fn nothing_is_left_when_the_command_is_killed_outright() {
    for victim in ["launcher", "group", "keeper"] {
        let mut job = start(1, &format!("echo $PPID; echo $$; {OFFSPRING}; exec sleep 100"));
        let (pids, launcher) = (lines(&mut job, 4), Pid::from_child(&job));
        await_start(pid(&pids[0]));
        match victim {
            "launcher" => kill_process(launcher, Signal::KILL).unwrap(),
            "group" => kill_process_group(launcher, Signal::KILL).unwrap(),
            _ => kill_process(pid(&pids[0]), Signal::KILL).unwrap(),
        }
        assert!(!job.wait().unwrap().success());
        assert!(eventually(|| have_ended(&pids)));
    }
}

#[test]
fn a_missing_program_is_named() {
    assert!(ended(&mut oxccl("run -n 2 no-such-program"), 127)[1].contains("no-such-program"));
}

#[test]
fn a_child_from_before_the_job_is_left_alone() {
    let script = r#"exec "$0" run -n 1 -- echo kept > >(read line; sleep 0.3; echo "$line")"#;
    let output = Command::new("bash").args(["-c", script, OXCCL]).output().unwrap();
    assert_eq!(output.stdout, b"kept\n");
}

#[test]
fn a_rank_that_lost_its_peer_does_not_give_the_status() {
    // Rank 1 leaves early, having one size to rank 0's many. The keeper is stopped until both have
    // ended, and then hears of rank 0 first.
    let script = r#"if [ $OXCCL_RANK = 0 ]; then echo $$ $PPID; exec "$0" bench all_reduce -e 1K >&2; fi
        kill -STOP $PPID; echo $$ $PPID; "$0" bench all_reduce -e 8; exit 42"#;
    let mut job = start(2, script);
    let lines = lines(&mut job, 2);
    let ids = lines.iter().map(|line| line.split_once(' ').unwrap());
    let (ranks, keepers): (Vec<String>, Vec<_>) =
        ids.map(|(own, parent)| (own.into(), parent)).unzip();
    assert!(eventually(|| have_ended(&ranks)));
    kill_process(pid(keepers[0]), Signal::CONT).unwrap();
    let output = job.wait_with_output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains("rank 0 exited with status 3"), "{errors}");
    assert_eq!(output.status.code(), Some(42));
}
