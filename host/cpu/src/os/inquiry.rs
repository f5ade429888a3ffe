//! Asking another process what it is doing. Its control thread answers, with a memory file of text.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use uuid::{Uuid, Version};

use super::{Query, between_forks, memory_file};

/// The request's number, which no arena has.
pub(super) const INQUIRY: u32 = u32::MAX;

/// Each of its communicators may wait for ranks on other hosts.
const PATIENCE: Duration = Duration::from_secs(20);

static DESCRIBE: Mutex<fn() -> String> = Mutex::new(String::new);

/// Has this process answer inquiries with the text that `describe` gives.
pub(crate) fn answer_inquiries_with(describe: fn() -> String) {
    between_forks(&DESCRIBE, |current| *current = describe);
}

pub(super) fn answer() -> io::Result<OwnedFd> {
    let text = between_forks(&DESCRIBE, |describe| *describe)();
    let file = File::from(memory_file("oxccl-answer", text.len())?);
    file.write_all_at(text.as_bytes(), 0).map(|()| file.into())
}

/// The flight record of each communicator of a `process`, which is this user's.
pub fn flight_records(process: u32) -> io::Result<String> {
    let unused = || io::Error::new(ErrorKind::NotFound, "it has never joined a communicator");
    let mut query = Query::new(endpoint_of(process)?.ok_or_else(unused)?, INQUIRY)?;
    let (start, mut left) = (Instant::now(), Duration::ZERO);
    loop {
        if let Some(file) = query.poll(left)? {
            let mut text = String::new();
            return File::from(file).read_to_string(&mut text).map(|_| text);
        }
        left = PATIENCE.saturating_sub(start.elapsed());
        if left.is_zero() || !query.was_sent() {
            let reason =
                "it does not answer: it is stopped, or has another user or network namespace";
            return Err(io::Error::new(ErrorKind::TimedOut, reason));
        }
    }
}

fn endpoint_of(process: u32) -> io::Result<Option<Uuid>> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd"))?.flatten();
    let held: Vec<PathBuf> = descriptors.flat_map(|one| fs::read_link(one.path())).collect();
    let sockets = fs::read(format!("/proc/{process}/net/unix"))?;
    Ok(String::from_utf8_lossy(&sockets).lines().find_map(|row| {
        let mut fields = row.split_whitespace().skip(6);
        let (inode, name) = (fields.next()?, fields.next()?);
        let id = Uuid::try_parse(name.strip_prefix("@oxccl/")?).ok()?;
        // An endpoint's id is random, and those of the bootstrap's sockets are derived from names.
        let is_endpoint = id.get_version() == Some(Version::Random);
        (is_endpoint && held.contains(&format!("socket:[{inode}]").into())).then_some(id)
    }))
}
