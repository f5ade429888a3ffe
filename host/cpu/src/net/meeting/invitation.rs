//! Meetings at a port that the system picks, which the other ranks are then told.

use std::io;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::guest::Setback;
use super::torch::TorchStore;
use super::{Guest, Master, Venue};
use crate::{Fault, Membership};

const MAGIC: &[u8] = b"oxccl/2\0";

/// Where a master listens, and the random pass that it asks for. Whoever has it can join.
#[derive(Clone, Deserialize, Serialize)]
pub struct Invitation {
    pub(super) address: SocketAddr,
    pub(super) pass: Uuid,
}

impl Invitation {
    /// At most 64 bytes, for [`from_bytes`](Self::from_bytes).
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, MAGIC.to_vec()).expect("it has no unknown lengths")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Any bytes may follow that.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok()
    }

    /// A name for it, which does not give the pass away.
    pub fn id(&self) -> Uuid {
        Uuid::new_v5(&self.pass, MAGIC)
    }
}

impl std::fmt::Debug for Invitation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Invitation").field("address", &self.address).finish_non_exhaustive()
    }
}

/// A key-value store that all ranks can reach. Rank 0 sets one key, and the others get it.
pub trait Store {
    /// Sets `key`, in place of any earlier value.
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()>;

    /// The value of `key`, if it is set. It need not wait: it is called again.
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// The name or address of the store's server. Rank 0 listens at the address by which it reaches
    /// that, or without one, on its first interface.
    fn host(&self) -> Option<String> {
        None
    }
}

impl Guest<'_> {
    /// Joins the ranks that meet through `key` of `store`.
    pub fn join_store(&self, store: &dyn Store, key: &str) -> Result<Membership, Box<Fault>> {
        if self.rank == 0 {
            let (master, invitation) =
                Master::invite(store.host().as_deref(), self.network, self.timeout)
                    .map_err(|error| self.system("listen for the other ranks", error))?;
            store
                .set(key, &invitation.to_bytes())
                .map_err(|e| self.system("write to the store", e))?;
            return self.attend(Some(master), || self.enter(Venue::Invitation(&invitation), true));
        }
        // It is read anew for each try, since it may be left from an earlier run of the job.
        self.attend(None, || {
            let value =
                store.get(key).map_err(|e| Setback::Fatal(self.system("read the store", e)))?;
            let unset = || {
                Setback::Absent(io::Error::other(format!(
                    "rank 0 has not set {key:?} in the store"
                )))
            };
            let invitation = value.as_deref().and_then(Invitation::from_bytes).ok_or_else(unset)?;
            self.enter(Venue::Invitation(&invitation), false)
        })
    }

    /// As [`join_store`](Self::join_store), through the store that `torchrun` keeps at an address.
    pub fn join_torchrun(
        &self,
        host: &str,
        port: u16,
        key: &str,
    ) -> Result<Membership, Box<Fault>> {
        let store = TorchStore::connect(host, port, self.timeout).map_err(|error| {
            self.system(&format!("reach torchrun at {host} port {port}"), error)
        })?;
        self.join_store(&store, key)
    }
}
