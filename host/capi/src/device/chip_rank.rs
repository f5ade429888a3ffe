//! A communicator's rank on the stand-in.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use oxccl_hccl::ffi::{lock, report};
use oxccl_plan::{Error, Result};
use oxccl_shared::chip::{Chip, Release};
use oxccl_standin::{Card, Graph, Machine, NewRank, RankId};

use super::{DeviceRank, VendorCall, to_error};
use crate::identity::CommName;
use crate::records::CommLink;

/// The calls of the vendor's `Inner` operators, and of its current ones, which only a 950 has.
pub(crate) static INNER_CALLS: AtomicU64 = AtomicU64::new(0);
pub(crate) static CURRENT_CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub(crate) struct ChipRank {
    pub machine: &'static Machine,
    pub id: RankId,
    pub number: u32,
    pub graph: Arc<Graph>,
    /// The number of each layer, and the links last asked for. C holds pointers to both.
    pub layers: Vec<u32>,
    pub links: Mutex<Vec<CommLink>>,
    /// The owners of the streams that were made for its threads. Dropping one destroys its stream.
    pub streams: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl ChipRank {
    pub(super) fn new(
        machine: &'static Machine,
        identity: &CommName,
        graph: Arc<Graph>,
    ) -> Result<Self> {
        let new = NewRank {
            id: identity.id,
            name: identity.name.clone(),
            rank: identity.rank,
            device: identity.device,
            graph: Arc::clone(&graph),
            staging_mib: 2 * u64::from(identity.settings.buffer_mib),
            timeout: identity.settings.join_timeout(),
        };
        let (id, layers) = (machine.join(new).map_err(to_error)?, 0..graph.layers.len() as u32);
        let (links, streams) = Default::default();
        Ok(Self {
            machine,
            id,
            number: identity.rank,
            graph,
            layers: layers.collect(),
            links,
            streams,
        })
    }
}

impl DeviceRank for ChipRank {
    fn failure(&self) -> Option<Error> {
        self.machine.check(self.id).err().map(to_error)
    }

    fn begin_vendor_call(&self, call: VendorCall) -> Result<bool> {
        let VendorCall { name, is_inner, is_in_group, is_scatter } = call;
        let &Card { chip, release, .. } = self.machine.card();
        let is_950 = chip == Chip::Ascend950;
        if is_inner || !is_950 { &INNER_CALLS } else { &CURRENT_CALLS }.fetch_add(1, Relaxed);
        self.machine.disturb_channels(self.id).map_err(to_error)?;
        if is_inner && is_950 && release >= Release::V9_1 && is_in_group {
            report::log(&format!("stand-in: {name}Inner never runs inside a group, on a 950"));
            return Ok(false);
        }
        if !is_inner && (is_950 || (chip == Chip::A3 && is_scatter)) {
            self.machine.claim_vendors_channels(self.id).map_err(to_error)?;
        }
        Ok(true)
    }

    fn detach(&self) -> Result<()> {
        let left = self.machine.leave(self.id).map_err(to_error);
        lock(&self.streams).clear();
        left
    }
}
