//! Where a rank table puts its ranks on the stand-in.

use oxccl::rank_table::RankTable;
use oxccl::topology::Location;
use oxccl_shared::DeviceType;
use oxccl_shared::chip::Chip;
use oxccl_standin::Place;

/// The place of `rank`, which `table` has.
pub(super) fn place(chip: Chip, table: &RankTable, rank: u32) -> Place {
    let info = &table.ranks()[rank as usize];
    let Location { pod, server, module } = info.location(match chip {
        Chip::A2 => DeviceType::A2,
        Chip::A3 => DeviceType::A3,
        Chip::Ascend950 => DeviceType::Ascend950,
    });
    Place { pod, server, module, device: info.device_id }
}
