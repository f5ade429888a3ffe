//! The `oxccl` command, as its users run it.

mod bench;
mod doctor;
mod explain;
mod run;
mod verify;

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Output};

const OXCCL: &str = env!("CARGO_BIN_EXE_oxccl");

/// A rank table with these devices in each server, and two servers in each pod.
fn rank_table(servers: &[&[u32]]) -> tempfile::NamedTempFile {
    use serde_json::{Value, json};
    let mut ranks = 0..;
    let server = |(server, devices): (usize, &&[u32])| {
        let device = |(id, rank): (&u32, u32)| {
            let ip = format!("127.0.1.{}", rank + 1);
            json!({"rank_id": rank, "device_id": id, "super_device_id": rank, "device_ip": ip})
        };
        let devices = Value::from_iter(devices.iter().zip(&mut ranks).map(device));
        json!({"server_id": server.to_string(), "device": devices})
    };
    let list = Vec::from_iter(servers.iter().enumerate().map(server));
    let pod = |(pod, servers): (usize, &[Value])| {
        let ids = servers.iter().map(|server| json!({"server_id": server["server_id"]}));
        json!({"super_pod_id": pod.to_string(), "server_list": Value::from_iter(ids)})
    };
    let pods = Value::from_iter(list.chunks(2).enumerate().map(pod));
    let table = json!({"status": "completed", "version": "1.2", "server_list": list, "super_pod_list": pods});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, table.to_string()).unwrap();
    file
}

fn oxccl(arguments: &str) -> Command {
    let mut command = Command::new(OXCCL);
    command.args(arguments.split(' '));
    command
}

/// The standard output and error of a command that must have ended with `status`.
#[track_caller]
fn ended(command: &mut Command, status: i32) -> [String; 2] {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(found.code(), Some(status), "{command:?}\n{stdout}{stderr}");
    [stdout, stderr]
}

/// The output. Away from a terminal there is no progress bar beside it.
#[track_caller]
fn succeeds(arguments: &str) -> String {
    let [output, errors] = ended(&mut oxccl(arguments), 0);
    assert_eq!(errors, "");
    output
}

#[track_caller]
fn is_refused(arguments: &str, words: &str) {
    let [_, errors] = ended(&mut oxccl(arguments), 2);
    assert_eq!(errors.matches(words).count(), 1, "{arguments}: {errors}");
}

#[test]
fn work_that_cannot_be_done_has_a_status_of_its_own() {
    for arguments in [
        "log /no/such/file",
        "explain reduce --rank-table /no/such/file",
        "explain reduce --svg /no/such/file",
    ] {
        assert!(ended(&mut oxccl(arguments), 3)[1].contains("/no/such/file"));
    }
}

#[test]
fn a_reader_that_has_left_ends_it_quietly() {
    for arguments in ["explain reduce", "bench reduce -e 64"] {
        // A socket, since a child that another test has just forked may hold a pipe's end open.
        let (_reader, writer) = UnixStream::pair().unwrap();
        writer.shutdown(Shutdown::Write).unwrap();
        assert_eq!(ended(oxccl(arguments).stdout(OwnedFd::from(writer)), 141)[1], "");
    }
}
