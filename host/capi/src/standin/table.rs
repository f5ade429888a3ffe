//! Where a rank table puts its ranks on the stand-in.

use oxccl::rank_table::RankTable;
use oxccl_shared::chip::Chip;
use oxccl_standin::Place;

/// The devices in one module of an A2 server.
const MODULE_DEVICES: u32 = 8;

/// The place of `rank`, which `table` has.
pub(super) fn place(chip: Chip, table: &RankTable, rank: u32) -> Place {
    let info = &table.ranks()[rank as usize];
    let is_in_second_module = chip == Chip::A2 && info.device_id >= MODULE_DEVICES;
    Place {
        // A server that is in no pod reaches the others as pods reach each other.
        pod: info.pod.unwrap_or(table.pods().len() as u32 + info.server),
        server: info.server,
        module: 2 * info.server + u32::from(is_in_second_module),
        device: info.device_id,
    }
}
