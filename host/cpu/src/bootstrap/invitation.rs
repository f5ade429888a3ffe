//! Masters at a port that the system picks, which the other ranks are then told.

use std::io;
use std::net::SocketAddr;

use oxccl_plan::Error;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::client::Setback;
use super::master::Master;
use super::network::resolve;
use super::torch::TorchStore;
use super::{Address, Client, Membership};

const MAGIC: &[u8] = b"oxccl/3\0";

/// Where a master listens, and the random pass that it asks for. Whoever has it can join.
#[derive(Clone, Deserialize, Serialize)]
pub struct Invitation {
    pub(super) address: SocketAddr,
    pub(super) pass: Uuid,
    /// Whether the master listens at that port on all its host's addresses.
    pub(super) is_everywhere: bool,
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

    /// An id for the invitation, which does not give its pass away.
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

impl Client<'_> {
    /// Joins the ranks that find each other through `key` of `store`.
    pub fn join_store(&self, store: &dyn Store, key: &str) -> Result<Membership, Error> {
        let host = store.host();
        let enter = |invitation: &Invitation| {
            let address = Address::Invitation(invitation);
            let mut sockets = address.sockets().map_err(Setback::Absent)?;
            // The master is on the store's host, so the way to the store is the best guess.
            if let Some(host) = host.as_deref().filter(|_| invitation.is_everywhere) {
                let routes = resolve(host, invitation.address.port()).unwrap_or_default();
                let is_new =
                    |at: &SocketAddr| !at.ip().is_unspecified() && *at != invitation.address;
                sockets.tcp.splice(..0, routes.into_iter().filter(is_new));
            }
            self.enter(address, &sockets, self.rank == 0)
        };
        if self.rank == 0 {
            let invited =
                Master::invite(host.as_deref(), self.network, self.deadline.timeout, false);
            let (master, invitation) =
                invited.map_err(|error| self.system("listen for the other ranks", error))?;
            let entered = (store.set(key, &invitation.to_bytes()))
                .map_err(|error| self.system("write to the store", error))
                .and_then(|()| self.retry(None, || enter(&invitation)));
            return self.finish(Some(master), entered);
        }
        // The invitation is read anew for each try, since it may be left from an earlier run of the
        // job.
        let entered = self.retry(None, || {
            let value =
                store.get(key).map_err(|e| Setback::Fatal(self.system("read the store", e)))?;
            let unset = || io::Error::other(format!("rank 0 has not set {key:?} in the store"));
            let invitation = value.as_deref().and_then(Invitation::from_bytes);
            enter(&invitation.ok_or_else(|| Setback::Absent(unset()))?)
        });
        self.finish(None, entered)
    }

    /// As [`join_store`](Self::join_store), through the store that `torchrun` keeps at an address.
    pub fn join_torchrun(&self, host: &str, port: u16, key: &str) -> Result<Membership, Error> {
        let store = TorchStore::connect(host, port, self.deadline.timeout).map_err(|error| {
            self.system(&format!("reach torchrun at {host} port {port}"), error)
        })?;
        self.join_store(&store, key)
    }
}
