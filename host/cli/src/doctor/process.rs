//! Runs one probe in a process of its own, so that a crash or a hang ends that probe alone.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use serde::{Deserialize, Serialize};

use crate::npu::Results;
use crate::run::tie;

/// Starts each line in which a probe's process reports. CANN may write to the same stream.
const MARK: &str = "oxccl-probe: ";

/// How long CANN may take to open the devices and join them.
const START_TIME: Duration = Duration::from_secs(120);

/// How long a process has to end by itself, once one of its ranks has failed.
const FAILURE_TIME: Duration = Duration::from_secs(2);

/// How long a killed process may take to end. One that is stuck in the driver is then left behind.
const KILL_TIME: Duration = Duration::from_secs(10);

/// The most lines that are kept of what a process says.
const LOG_LINES: usize = 6;

/// What a probe's process tells the command.
#[derive(Debug, Deserialize, Serialize)]
pub enum Message {
    /// It has its devices and communicator, so the probe's time starts.
    Started,
    /// A call has failed on some rank, for which the others may be waiting.
    Failed,
    /// Its calls have finished.
    Finished(Results),
}

impl Message {
    pub fn send(&self) -> Result<()> {
        // On a line of its own, whatever was written before.
        let line = format!("\n{MARK}{}\n", serde_json::to_string(self)?);
        Ok(io::Write::write_all(&mut io::stderr(), line.as_bytes())?)
    }
}

/// How a probe's process ended.
#[derive(Debug)]
pub enum Ending {
    /// Its calls finished, and it gave the devices back.
    Finished(Results),
    /// A call returned an error.
    Failed,
    /// This signal ended it.
    Crashed(i32),
    /// It had not ended after this long, and was killed.
    Hung(Duration),
}

#[derive(Debug)]
pub struct ProbeRun {
    pub ending: Ending,
    /// Whether it got as far as a communicator.
    pub has_started: bool,
    /// The first distinct lines that it wrote.
    pub log: Vec<String>,
}

/// Runs `command`, which has `limit` to end once it has sent [`Message::Started`].
pub fn run(mut command: Command, limit: Duration) -> Result<ProbeRun> {
    let (reader, writer) = io::pipe()?;
    tie(command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer));
    let mut child = command.spawn()?;
    // The command holds the pipe's writing end, which must close for the reader to end.
    drop(command);
    let lines = lines_until_exit(reader, Pid::from_child(&child));

    let (mut has_started, mut results, mut log) = (false, None, Vec::new());
    let (mut deadline, mut has_failed) = (Instant::now() + START_TIME, false);
    let ending = loop {
        match lines.recv_timeout(deadline - Instant::now()) {
            Ok(line) if Instant::now() < deadline => {
                match line.strip_prefix(MARK).and_then(|json| serde_json::from_str(json).ok()) {
                    Some(Message::Started) => {
                        (has_started, deadline) = (true, Instant::now() + limit)
                    }
                    Some(Message::Failed) => {
                        (has_failed, deadline) =
                            (true, deadline.min(Instant::now() + FAILURE_TIME));
                    }
                    Some(Message::Finished(found)) => results = Some(found),
                    None if line.is_empty() || log.len() == LOG_LINES || log.contains(&line) => {}
                    None => log.push(line),
                }
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = child.wait()?;
                break match (status.signal(), results) {
                    (Some(signal), _) => Ending::Crashed(signal),
                    (None, Some(results)) if status.success() => Ending::Finished(results),
                    (None, _) => Ending::Failed,
                };
            }
            Ok(_) | Err(RecvTimeoutError::Timeout) => {
                child.kill()?;
                // The next probe needs the devices.
                let deadline = Instant::now() + KILL_TIME;
                while lines.recv_timeout(deadline - Instant::now()).is_ok() {}
                child.try_wait()?;
                let limit = if has_started { limit } else { START_TIME };
                break if has_failed { Ending::Failed } else { Ending::Hung(limit) };
            }
        }
    };
    Ok(ProbeRun { ending, has_started, log })
}

/// The lines of `reader`. The channel closes once `process` has exited, which leaves it unreaped.
fn lines_until_exit(reader: io::PipeReader, process: Pid) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        for line in BufReader::new(reader).split(b'\n').map_while(io::Result::ok) {
            let _ = sender.send(String::from_utf8_lossy(&line).trim_end().to_owned());
        }
        let _ = waitid(WaitId::Pid(process), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    });
    receiver
}
