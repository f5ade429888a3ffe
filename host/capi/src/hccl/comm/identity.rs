//! Who and where a communicator's rank is.

use std::sync::Arc;

use oxccl::rank_table::RankTable;
use uuid::Uuid;

use oxccl_plan::settings::Settings;

#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    pub name: String,
    pub device: u32,
    /// Where its ranks met. Its sub-communicators meet at ids made from this.
    pub id: Uuid,
    pub fitting: Fitting,
}

impl Identity {
    pub fn new(name: String, device: u32, id: Uuid) -> Self {
        Self { name, device, id, fitting: Fitting::default() }
    }
}

/// What only the stand-in needs to know of a communicator.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fitting {
    /// Each rank's place in the topology, unless that is its number.
    pub places: Option<Vec<u32>>,
    /// The table that it or its parent was made from, which then is the topology.
    pub table: Option<Arc<RankTable>>,
    pub buffer_mib: Option<u32>,
    pub expansion_mode: Option<u32>,
    pub algorithm: String,
}

impl Fitting {
    pub fn at(places: &[u32]) -> Self {
        Self { places: Some(places.into()), ..Self::default() }
    }

    /// That of a sub-communicator.
    pub fn among(&self, ranks: &[u32]) -> Self {
        let place = |&rank: &u32| self.places.as_ref().map_or(rank, |places| places[rank as usize]);
        Self { table: self.table.clone(), ..Self::at(&ranks.iter().map(place).collect::<Vec<_>>()) }
    }

    pub(in crate::hccl) fn with(self, settings: &Settings) -> Self {
        let Settings { buffer_mib, expansion_mode, .. } = *settings;
        let algorithm = settings.comm_algo.clone();
        Self { buffer_mib: Some(buffer_mib), expansion_mode, algorithm, ..self }
    }
}
