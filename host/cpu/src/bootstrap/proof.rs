//! How a master and a client show each other that they know the job's secret, without sending it.
//!
//! Each answers the other's random challenge with an HMAC-SHA256. The key is the user's secret and
//! the invitation's pass. With neither it is the key file, unless the system vouches that the other
//! end is the same user.

use std::cell::OnceCell;
use std::io;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use uuid::Uuid;

use super::protocol::Hello;
use super::{Address, Network, key_file};
use crate::os::connection;

pub(super) type Proof = [u8; 32];

/// Who gives a proof. A client's proof does not pass for a master's, nor the reverse.
#[derive(Clone, Copy, Debug)]
pub(super) enum Prover {
    Client,
    Master,
}

/// The secrets that one end knows before it connects.
pub(super) struct Secrets {
    /// The user's secret, then the pass. It is empty if there is neither.
    given: String,
    key_file: OnceCell<String>,
}

impl Secrets {
    pub fn new(network: &Network, address: Address<'_>) -> Self {
        let mut given = network.settings.secret.clone().map(|secret| secret.0).unwrap_or_default();
        if let Address::Invitation(invitation) = address {
            given += &invitation.pass.to_string();
        }
        Self { given, key_file: OnceCell::new() }
    }

    pub fn key(&self, is_own_user: bool) -> io::Result<Key> {
        let text = match self.key_file.get() {
            _ if is_own_user || !self.given.is_empty() => &self.given,
            Some(text) => text,
            None => key_file::load().map(|text| self.key_file.get_or_init(|| text))?,
        };
        Ok(Key(Hmac::new_from_slice(text.as_bytes()).expect("HMAC takes keys of any length")))
    }
}

pub(super) struct Key(Hmac<Sha256>);

impl Key {
    /// It covers all of the client's `hello`. So a proof that is passed on to another master still
    /// names its own job, rank and size, and that master refuses it unless those are its own too.
    fn digest(&self, role: Prover, challenge: Uuid, hello: &Hello) -> Hmac<Sha256> {
        self.0.clone().chain_update(connection::frame(&(role as u8, challenge, hello)))
    }

    pub fn prove(&self, role: Prover, challenge: Uuid, hello: &Hello) -> Proof {
        self.digest(role, challenge, hello).finalize().into_bytes().into()
    }

    pub fn accepts(&self, role: Prover, challenge: Uuid, hello: &Hello, proof: &Proof) -> bool {
        self.digest(role, challenge, hello).verify_slice(proof).is_ok()
    }
}
