//! A client of PyTorch's `TCPStore`, which `torchrun` keeps at `MASTER_PORT`.
//!
//! A request is one byte and its arguments. Lengths are 64 bits, in the host's byte order. This is
//! the protocol of PyTorch 2.2 and later.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::time::Duration;

use super::deadline::wait_for;
use super::{Store, network};
use crate::os::connection::Connection;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const CHECK: u8 = 5;

/// The argument of `VALIDATE`, which must be a client's first request.
const MAGIC: u32 = 0x3c85_f7ce;

/// The answer to `CHECK` if the keys are set.
const READY: u8 = 0;

const MAX_VALUE_BYTES: u64 = 4 << 10;

pub(super) struct TorchStore {
    host: String,
    connection: RefCell<Connection>,
    timeout: Duration,
}

impl TorchStore {
    /// The launcher listens before it starts any rank, so each address is tried once.
    pub fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<Self> {
        let mut outcome = Err(ErrorKind::NotFound.into());
        for address in network::resolve(host, port)? {
            outcome = outcome.or_else(|_| {
                let mut connection = Connection::dial(&address)?;
                connection.write(&[VALIDATE], &MAGIC.to_ne_bytes());
                let store = Self { host: host.into(), connection: connection.into(), timeout };
                store.has("oxccl").map(|_| store)
            });
        }
        outcome
    }

    fn ask(&self, request: u8, arguments: &[&[u8]]) {
        self.connection.borrow_mut().write(&[request], &arguments.concat());
    }

    fn answer(&self, bytes: usize) -> io::Result<Vec<u8>> {
        wait_for(&mut self.connection.borrow_mut(), self.timeout, |connection| {
            connection.take(bytes)
        })
    }

    fn has(&self, key: &str) -> io::Result<bool> {
        self.ask(CHECK, &[&1u64.to_ne_bytes(), &sized(key.as_bytes())]);
        Ok(self.answer(1)? == [READY])
    }
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}

impl Store for TorchStore {
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.ask(SET, &[&sized(key.as_bytes()), &sized(value)]);
        // `SET` gets no answer, so a `CHECK` shows that it has arrived.
        self.has(key).map(drop)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        if !self.has(key)? {
            return Ok(None);
        }
        self.ask(GET, &[&sized(key.as_bytes())]);
        match self.answer(size_of::<u64>())?.try_into().map(u64::from_ne_bytes) {
            Ok(length @ ..=MAX_VALUE_BYTES) => self.answer(length as usize).map(Some),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    fn host(&self) -> Option<String> {
        Some(self.host.clone())
    }
}
