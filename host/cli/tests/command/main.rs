//! The `oxccl` command, as its users run it.

mod bench;
mod doctor;
mod explain;
mod manual;
mod run;
mod verify;

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Output};

const OXCCL: &str = env!("CARGO_BIN_EXE_oxccl");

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
    for arguments in ["log /no/such/file", "explain reduce --svg /no/such/file"] {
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
