//! HCCL's rank tables: JSON files that say which server and device each rank is on.
//!
//! [`RankTable::load`] reads versions 1.0, 1.2 and 2.0. It accepts any encoding and spelling
//! that editors and tools give a table, and refuses a wrong value by naming its field.
//!
//! ```no_run
//! use oxccl_hccl::rank_table::RankTable;
//!
//! let table = RankTable::load("ranks.json".as_ref())?;
//! for (rank, info) in table.ranks().iter().enumerate() {
//!     println!("rank {rank} is device {} of server {}", info.device_id, info.server);
//! }
//! # Ok::<(), oxccl_hccl::rank_table::RankTableError>(())
//! ```

mod error;
mod field;
pub mod file;
mod json;
mod order;
mod topology;
mod v1;
mod v2;

use std::net::IpAddr;
use std::path::Path;

pub use error::{RankTableError, RankTableErrorKind};
use field::Field;

type Result<T> = std::result::Result<T, RankTableError>;

/// The most ranks that a table may list, which is all that version 2.0 allows.
pub const MAX_TABLE_RANKS: usize = 65_536;

/// The largest file that is read: 4 KiB a rank at [`MAX_TABLE_RANKS`].
pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// A checked rank table.
///
/// Tables are equal, and hash alike, when their ranks and the names of their servers and pods are
/// the same. Spelling, and the order in which ranks, servers and pods are listed, do not count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RankTable {
    ranks: Vec<RankInfo>,
    servers: Vec<String>,
    pods: Vec<String>,
}

/// Where one rank is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RankInfo {
    /// The device's physical id.
    pub device_id: u32,
    /// An index into [`RankTable::servers`].
    pub server: u32,
    /// An index into [`RankTable::pods`].
    pub pod: Option<u32>,
    /// The server's address. Version 2.0 has none.
    pub host_ip: Option<IpAddr>,
    /// The device's addresses as listed; in version 2.0, those of every layer, without the EIDs.
    pub device_ips: Vec<IpAddr>,
    /// The rank's port on the host. Version 2.0 defaults to 16666.
    pub host_port: Option<u16>,
    /// The rank's port on the device. Version 2.0 defaults to 16666.
    pub device_port: Option<u16>,
}

impl RankTable {
    /// Reads and checks the table in a regular file. It never waits for the file to change.
    pub fn load(path: &Path) -> Result<Self> {
        file::read(path).and_then(|text| Self::parse(&text)).map_err(|error| error.in_file(path))
    }

    /// The ranks, in rank order. There is at least one.
    pub fn ranks(&self) -> &[RankInfo] {
        &self.ranks
    }

    /// The servers' names, ordered by lowest rank. In version 2.0 these are layer 0's instances.
    pub fn servers(&self) -> &[String] {
        &self.servers
    }

    /// The pods' names, ordered by lowest rank. In version 2.0 these are layer 1's instances.
    pub fn pods(&self) -> &[String] {
        &self.pods
    }

    fn parse(text: &str) -> Result<Self> {
        let root = Field::root(text);
        let [status, version, server_count, servers, pods, rank_count, ranks] = root.members([
            "status",
            "version",
            "server_count",
            "server_list",
            "super_pod_list",
            "rank_count",
            "rank_list",
        ])?;
        // The status is checked first, because an unfinished table lacks other fields too.
        status.optional(check_status)?;
        let expected = "1.0, 1.2 or 2.0";
        // Tools that rewrite JSON turn a bare 2.0 into 2.
        let pods = match field::without_trailing_zeros(&version.text(expected)?) {
            "1" => None,
            "1.2" => pods.given(),
            "2" => return v2::read(&rank_count, &ranks),
            _ => return Err(version.error(RankTableErrorKind::UnsupportedVersion, expected)),
        };
        check_status(&status)?;
        v1::read(&server_count, &servers, pods)
    }
}

fn check_status(status: &Field) -> Result<()> {
    status.parse("\"completed\"", |text| (text == "completed").then_some(()))
}
