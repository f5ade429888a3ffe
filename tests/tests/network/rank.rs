//! Single ranks as processes, for tests that give each its own surroundings and way of joining.
//!
//! Each is a copy of the test program that runs only the calling test, so a test starts with
//! [`set_up`].

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, io};

use oxccl::rank_table::RankTable;
use oxccl::{Buffer, Communicator, Config, ErrorKind, Invitation, ReduceOp, Store, TableJoin, env};
use oxccl_tests::{Hosts, Job, config, eventually, rank_table};
use serde_json::{Value, json};
use strum::{Display, EnumString, VariantArray};
use tempfile::TempDir;

const PLACE: &str = "OXCCL_TEST_PLACE";
const FOLDER: &str = "OXCCL_TEST_FOLDER";
/// Optional: the user that a rank becomes.
pub const USER: &str = "OXCCL_TEST_USER";
/// Optional: a rank's join timeout in milliseconds.
pub const TIMEOUT: &str = "OXCCL_TEST_TIMEOUT";

#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, VariantArray)]
pub enum Way {
    Id,
    /// A rank table of one server.
    Table,
    Address,
    Store,
    Invitation,
}

/// A store whose keys are the files of a folder.
pub struct Folder<'a> {
    pub path: &'a Path,
    pub host: Option<String>,
    /// How many times a key has been set.
    pub sets: AtomicUsize,
}

impl Store for Folder<'_> {
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.sets.fetch_add(1, Relaxed);
        fs::write(self.path.join(key), value)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(fs::read(self.path.join(key)).ok())
    }

    fn host(&self) -> Option<String> {
        self.host.clone()
    }
}

impl Way {
    /// Ranks that give the same `folder` and `master` join each other.
    pub fn join(
        self,
        config: &Config,
        (folder, master): (&Path, (&str, u16)),
        rank: usize,
        size: usize,
    ) -> oxccl::Result<Communicator> {
        let (id, host) = (folder.to_str().unwrap(), std::env::var(env::MASTER_ADDR).ok());
        let store = Folder { path: folder, host, sets: 0.into() };
        match self {
            Self::Id => config.join(id, rank, size),
            Self::Table => {
                let table = RankTable::load(&folder.join("table")).unwrap();
                TableJoin::new(&table, id, false).join(config.clone(), rank)
            }
            Self::Address => config.join_master(master.0, master.1, rank == 0, rank, size),
            Self::Store => config.join_store(&store, "key", rank, size),
            Self::Invitation => {
                let read = || Invitation::from_bytes(&store.get("invitation").unwrap()?);
                if rank == 0 && read().is_none() {
                    store.set("invitation", &config.invite()?.to_bytes()).unwrap();
                }
                assert!(eventually(|| read().is_some()));
                config.join_invitation(&read().unwrap(), rank, size)
            }
        }
    }
}

/// A folder that any user may write to, with a rank table of `size` ranks on one server.
pub fn folder(size: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    fs::write(folder.path().join("table"), rank_table(size)).unwrap();
    folder
}

/// In the test, makes `count` hosts. In a rank, does the rank's work and exits.
pub fn set_up(count: usize) -> Hosts {
    serve();
    Hosts::new(count)
}

/// In a rank: joins, uses the group, prints how that went, and exits. In the test, does nothing.
#[allow(unsafe_code)]
fn serve() {
    let variable = |name| std::env::var(name).ok();
    let Some(place) = variable(PLACE) else { return };
    let [way, rank, size] = place.split(',').collect::<Vec<_>>()[..] else { panic!("{place}") };
    if let Some(user) = variable(USER) {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::setuid(user.parse().unwrap()) }, 0);
    }
    let timeout = variable(TIMEOUT).map_or(60_000, |millis| millis.parse().unwrap());
    let config = config().join_timeout(Duration::from_millis(timeout));
    let (folder, master) = (variable(FOLDER).unwrap(), variable(env::MASTER_ADDR).unwrap());
    let (way, at): (Way, _) = (way.parse().unwrap(), (folder.as_ref(), (&*master, Job::PORT)));
    let outcome = match way.join(&config, at, rank.parse().unwrap(), size.parse().unwrap()) {
        Ok(world) => work(world),
        Err(error) => json!({"kind": format!("{:?}", error.kind()), "error": error.to_string()}),
    };
    println!("\noutcome: {outcome}");
    std::process::exit(0);
}

/// Passes every kind of memory file: a segment, a sub-communicator's, and library memory.
fn work(mut world: Communicator) -> Value {
    let mut group = world.split(0, 0).unwrap();
    let mut values = Buffer::from_slice(&vec![1u32; 1 << 20]).unwrap();
    group.all_reduce_in_place(&mut values, ReduceOp::Sum).unwrap();
    assert!(values.iter().all(|&sum| sum as usize == world.size()));
    let is_remote = world.hosts().iter().any(|&host| host != 0);
    let listeners: Vec<_> = if is_remote { crate::listeners().collect() } else { Vec::new() };
    world.barrier().unwrap();
    let share = world.selector().platform().core_share;
    json!({"hosts": world.hosts(), "listeners": listeners, "core_share": share})
}

/// One try at forming a group of `size` ranks on `hosts`. The first has the master.
pub struct Group<'a> {
    hosts: &'a Hosts,
    way: Way,
    size: usize,
    pub folder: TempDir,
}

impl<'a> Group<'a> {
    pub fn new(hosts: &'a Hosts, way: Way, size: usize) -> Self {
        Self { hosts, way, size, folder: folder(size) }
    }

    /// Starts `rank` on `host`, with these `variables`.
    pub fn start(&self, rank: usize, host: usize, variables: &[(&str, &str)]) -> Rank {
        self.start_in(&[], rank, host, variables)
    }

    /// The same inside a `wrapper`, which is a command that runs its arguments.
    pub fn start_in(
        &self,
        wrapper: &[&str],
        rank: usize,
        host: usize,
        variables: &[(&str, &str)],
    ) -> Rank {
        let mut command = self.hosts.command(host, "env");
        command.args(wrapper).arg(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        command.env(PLACE, format!("{},{rank},{}", self.way, self.size));
        command
            .env(FOLDER, self.folder.path())
            .env(env::MASTER_ADDR, Hosts::address(0).to_string());
        command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Rank(command.spawn().unwrap(), format!("rank {rank} by {} with {variables:?}", self.way))
    }

    /// Starts a rank on each host, with its `variables`.
    pub fn start_each<const N: usize>(&self, variables: [&[(&str, &str)]; N]) -> [Rank; N] {
        std::array::from_fn(|rank| self.start(rank, rank, variables[rank]))
    }

    /// Waits until a master listens on the first host.
    pub fn await_master(&self) {
        let look = "until grep -q oxccl/master /proc/net/unix; do sleep 0.01; done";
        self.hosts.shell(0, &format!("timeout 60 sh -c '{look}'"));
    }
}

/// A rank's process. It ends with its hosts, if not before.
pub struct Rank(Child, String);

impl Rank {
    /// What each rank in this process printed.
    #[track_caller]
    pub fn outcomes(self) -> Vec<Value> {
        let output = self.0.wait_with_output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{}: {}\n{complaint}", self.1, output.status);
        let printed = String::from_utf8_lossy(&output.stdout);
        let lines = printed.lines().filter_map(|line| line.strip_prefix("outcome: "));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// It must have joined ranks that are on these `hosts`.
    #[track_caller]
    pub fn expect_joined(self, hosts: &[u32]) -> Value {
        let (label, outcome) = (self.1.clone(), self.outcomes().remove(0));
        assert_eq!(outcome["hosts"], json!(hosts), "{label}: {outcome}");
        outcome
    }

    #[track_caller]
    pub fn expect_error(self, kind: ErrorKind, words: &[&str]) {
        let (label, outcome) = (self.1.clone(), self.outcomes().remove(0));
        let message = outcome["error"].as_str().unwrap_or_default();
        let is_right = outcome["kind"] == format!("{kind:?}")
            && words.iter().all(|word| message.contains(word));
        assert!(is_right, "{label}: {outcome}");
    }
}

/// As [`Rank::expect_joined`], for each of `ranks`.
#[track_caller]
pub fn expect_joined(ranks: impl IntoIterator<Item = Rank>, hosts: &[u32]) {
    for rank in ranks {
        rank.expect_joined(hosts);
    }
}
