//! What goes wrong for users of collective libraries, over shared memory and over TCP.

#![allow(unsafe_code)]

/// Makes each function, which takes a [`Net`], a test over each transport.
macro_rules! over_each_net {
    ($($test:ident)*) => {
        over_each_net!(@ shm Shm $($test)*);
        over_each_net!(@ tcp Tcp $($test)*);
        over_each_net!(@ mixed Mixed $($test)*);
    };
    (@ $module:ident $net:ident $($test:ident)*) => {
        mod $module {$(
            #[test]
            fn $test() {
                super::$test($crate::Net::$net);
            }
        )*}
    };
}

mod abort;
mod closing;
mod crew;
mod deaths;
mod exhaustion;
mod flow;
mod fork;
mod fork_memory;
mod kills;
mod leaks;
mod mismatches;
mod outages;
mod probes;
mod process_state;
mod relatives;
mod results;
mod scans;
mod soak;
mod soak_hosts;
mod timeouts;
mod usage;
mod waits;

use std::time::Duration;

use oxccl::{Communicator, Config, Error};
use oxccl_tests::{expect_cause, expect_error};
use strum::{Display, EnumString, VariantArray};

/// How ranks reach each other.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Net {
    Shm,
    Tcp,
    /// Pairs share memory, and TCP joins the pairs.
    Mixed,
}

impl Net {
    fn config(self) -> Config {
        match self {
            Self::Shm => oxccl_tests::config(),
            Self::Tcp => oxccl_tests::config().pretend_hosts(&[1]),
            Self::Mixed => oxccl_tests::config().pretend_hosts(&[2]),
        }
    }

    fn local<const SIZE: usize>(self) -> [Communicator; SIZE] {
        self.config().local(SIZE).unwrap().try_into().unwrap()
    }

    /// Runs `body` as each of `size` ranks, on threads.
    fn threads<T: Send>(self, size: usize, body: impl Fn(Communicator) -> T + Sync) -> Vec<T> {
        oxccl_tests::each(self.config().local(size).unwrap(), body)
    }
}

/// Checks that `error` blames `culprit`. A master that was never heard from has no number.
#[track_caller]
fn expect_blame(error: &Error, culprit: u64) {
    let is_master = culprit == 0 && error.rank().is_none() && error.to_string().contains("master");
    assert!(is_master || error.rank() == Some(culprit as usize), "not rank {culprit}: {error}");
}

/// How much of something a long test does: `quick`, unless `OXCCL_SOAK_<name>` says otherwise.
fn amount(name: &str, quick: u64) -> u64 {
    std::env::var(format!("OXCCL_SOAK_{name}")).map_or(quick, |text| text.parse().unwrap())
}

/// How long a long test may go on over one transport, even if it has not done its amount by then.
fn time_limit() -> Duration {
    Duration::from_secs(amount("SECONDS", 3600))
}

/// Whether rank 0 has spent more than `limit` since `start`. All ranks get the same answer.
fn is_time_up(world: &mut Communicator, start: std::time::Instant, limit: Duration) -> bool {
    let mut is_up = [u8::from(start.elapsed() > limit)];
    world.broadcast(&mut is_up, 0).unwrap();
    is_up == [1]
}
