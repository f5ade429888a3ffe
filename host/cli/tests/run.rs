//! `oxccl run`, with shell scripts as ranks.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

fn start(ranks: u32, script: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oxccl"));
    command.args(["run", "-n", &ranks.to_string(), "--", "sh", "-c", script]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The first `count` lines that the ranks print.
fn lines(job: &mut Child, count: usize) -> Vec<String> {
    BufReader::new(job.stdout.as_mut().unwrap()).lines().take(count).map(Result::unwrap).collect()
}

fn is_running(pid: &str) -> bool {
    let stat =
        procfs::process::Process::new(pid.parse().unwrap()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z')
}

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
            start(2, &format!("trap 'echo got; exit 5' {name}; echo ready; sleep 100 & wait"));
        assert_eq!(lines(&mut job, 2), ["ready"; 2]);
        kill_process(Pid::from_child(&job), signal).unwrap();
        assert_eq!(lines(&mut job, 3), ["got"; 2]);
        assert_eq!(job.wait().unwrap().code(), Some(5));
    }
}

#[test]
fn nothing_that_a_rank_started_is_left() {
    let mut job = start(2, "setsid sleep 100 & echo $!; (sleep 100 & echo $!; wait) & sleep 0.2");
    let pids = lines(&mut job, 4);
    assert!(job.wait().unwrap().success());
    assert!(pids.len() == 4 && !pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn ranks_end_with_a_launcher_that_is_killed() {
    let mut job = start(2, "echo $$; exec sleep 100");
    let pids = lines(&mut job, 2);
    job.kill().and_then(|()| job.wait()).unwrap();
    let are_gone = (0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        !pids.iter().any(|pid| is_running(pid))
    });
    assert!(are_gone);
}

#[test]
fn a_missing_program_is_named() {
    let output = Command::new(env!("CARGO_BIN_EXE_oxccl"))
        .args(["run", "-n", "2", "no-such-program"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(127));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no-such-program"));
}

#[test]
fn a_child_from_before_the_job_is_left_alone() {
    let script = r#"exec "$0" run -n 1 -- echo kept > >(read line; sleep 0.3; echo "$line")"#;
    let output =
        Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_oxccl")]).output().unwrap();
    assert_eq!(output.stdout, b"kept\n");
}

#[test]
fn a_rank_that_lost_its_peer_does_not_give_the_status() {
    // Rank 1 joins, leaves at once because it has one size to rank 0's many, and only later fails.
    let script = r#"if [ $OXCCL_RANK = 0 ]; then exec "$0" bench all_reduce -e 1K; fi
        "$0" bench all_reduce -e 8; sleep 0.15; exit 42"#;
    let status = start(2, &script.replace("$0", env!("CARGO_BIN_EXE_oxccl")))
        .wait_with_output()
        .unwrap()
        .status;
    assert_eq!(status.code(), Some(42));
}
