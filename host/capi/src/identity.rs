//! Who and where a communicator's rank is.

use std::sync::Arc;

use oxccl::rank_table::RankTable;
use oxccl_plan::settings::Settings;
use uuid::Uuid;

#[derive(Clone, Debug, Default)]
pub(crate) struct CommName {
    pub name: String,
    /// The same on all its ranks. The ids of its sub-communicators are made from it.
    pub id: Uuid,
    pub rank: u32,
    pub size: u32,
    pub device: u32,
    /// The environment's settings, with those of its `HcclCommConfig` on top.
    pub settings: Arc<Settings>,
    /// The table that it or its parent was made from, which then is the topology.
    pub table: Option<Arc<RankTable>>,
    /// Each rank's index in the topology. It is empty if that is the rank's own number.
    pub indices: Vec<u32>,
}

impl CommName {
    /// It is called what `settings` say, or else `name`.
    pub fn new(name: String, id: Uuid, [rank, size, device]: [u32; 3], settings: Settings) -> Self {
        let name = settings.name.clone().unwrap_or(name);
        Self {
            name,
            id,
            rank,
            size,
            device,
            settings: settings.into(),
            table: None,
            indices: vec![],
        }
    }

    pub fn index_in_topology(&self, rank: u32) -> u32 {
        self.indices.get(rank as usize).copied().unwrap_or(rank)
    }
}
