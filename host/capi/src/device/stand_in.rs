//! The stand-in for an Ascend chip as a device. `oxccl_standin` is the model.

use std::sync::{Arc, Mutex};

use oxccl::Status;
use oxccl::topology::Location;
use oxccl_cpu::{Allocation, Generation};
use oxccl_hccl::ffi::{lock, report};
use oxccl_plan::settings;
use oxccl_plan::{Error, Result};
use oxccl_shared::DeviceType;
use oxccl_shared::chip::{Chip, LinkSettings, Release};
use oxccl_standin::{
    Card, DevicePosition, Graph, Machine, Region, StreamId, StreamTask, Violation,
};

use super::{ChipRank, Device, DeviceRank, DeviceTask, Properties};
use crate::handles::Handle;
use crate::identity::CommName;

pub(super) struct StandIn {
    settings: settings::StandIn,
    card: Card,
    /// Made on first use, and again in a forked child, which lacks the threads of its parent's.
    machine: Mutex<Option<(Generation, &'static Machine)>>,
}

pub(crate) fn to_error(broken_rule: Violation) -> Error {
    report::error(broken_rule.status, broken_rule)
}

impl StandIn {
    pub fn new(settings: &settings::StandIn, network: LinkSettings) -> Self {
        let settings::StandIn { chip, full_queue_seconds, broken, hcomm_version, .. } = *settings;
        let release = Release::of(hcomm_version);
        let card = Card { chip, release, network, full_queue_seconds, broken };
        Self { settings: settings.clone(), card, machine: Mutex::new(None) }
    }

    fn own_machine(&self) -> &'static Machine {
        let mut machine = lock(&self.machine);
        machine.take_if(|machine| !machine.0.is_current());
        let new = || Box::leak(Box::new(Machine::new(self.card, self.settings.seed)));
        machine.get_or_insert_with(|| (Generation::current(), new())).1
    }

    /// Where `rank` is: by its communicator's rank table, or else by `OXCCL_TOPOLOGY`.
    fn place(&self, identity: &CommName, rank: u32) -> Result<DevicePosition> {
        let index = identity.index_in_topology(rank) as usize;
        let at = |Location { pod, server, module }, device| DevicePosition {
            pod,
            server,
            module,
            device,
        };
        if let Some(table) = &identity.table {
            let device_type = match self.card.chip {
                Chip::A2 => DeviceType::A2,
                Chip::A3 => DeviceType::A3,
                Chip::Ascend950 => DeviceType::Ascend950,
            };
            let listed = &table.ranks()[index];
            return Ok(at(listed.location(device_type), listed.device_id));
        }
        let all = self.settings.topology.locations();
        let &own = all.get(index).ok_or_else(|| {
            let devices = all.len();
            let text =
                format!("EI0001: OXCCL_TOPOLOGY has {devices} devices, and none for rank {rank}");
            report::error(Status::Parameter, text)
        })?;
        Ok(at(own, all[..index].iter().filter(|other| other.server == own.server).count() as u32))
    }
}

impl Device for StandIn {
    fn properties(&self) -> Properties {
        Properties {
            soc_name: match self.card.chip {
                Chip::A2 => c"Ascend910B3",
                Chip::A3 => c"Ascend910_9391",
                Chip::Ascend950 => c"Ascend950PR_958b",
            },
            cann_version: self.settings.hcomm_version,
            runs_kernels: true,
            has_peer_access: false,
            captures_streams: true,
            // A card is not known to forward failures, so a program must not count on that.
            forwards_failures: false,
            simulates_servers: true,
        }
    }

    fn machine(&self) -> Result<&'static Machine> {
        Ok(self.own_machine())
    }

    fn add_memory(&self, number: u32, allocation: &Arc<Allocation>, bytes: usize) {
        self.own_machine().add_memory(number, Region::allocated(Arc::clone(allocation), bytes));
    }

    fn remove_memory(&self, start: usize) {
        self.own_machine().remove_memory(start);
    }

    fn synchronize(&self, stream: Handle, wait: &mut dyn FnMut()) -> Result<()> {
        self.own_machine().synchronizing(StreamId(stream.into()), wait).map_err(to_error)
    }

    fn attach(&self, identity: &CommName) -> Result<Option<Arc<dyn DeviceRank>>> {
        let places = (0..identity.size).map(|rank| self.place(identity, rank));
        let places = places.collect::<Result<_>>()?;
        let graph = Graph::new(self.card.chip, self.card.network, places, identity.rank);
        Ok(Some(Arc::new(ChipRank::new(self.own_machine(), identity, graph.into())?)))
    }
}

impl DeviceTask for StreamTask {
    fn advance(&self) -> Option<Result<()>> {
        Some(StreamTask::advance(self)?.map_err(to_error))
    }
}
