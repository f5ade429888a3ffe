//! What the stand-in models: a chip, a release of HCOMM, and the settings of its network.

use oxccl_shared::chip::{Chip, LinkSettings, Release};

/// The kind of card that a [`Machine`](crate::Machine) has.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    /// Its chip.
    pub chip: Chip,
    /// Its HCOMM.
    pub release: Release,
    /// What HCCL's variables ask of its links.
    pub network: LinkSettings,
    /// Seconds for which an A2 or A3 waits for room in a queue.
    pub full_queue_seconds: u32,
    /// The assumption that `OXCCL_BREAK` makes false.
    pub broken: Option<crate::Assumption>,
}

/// The functions that some release lacks, each with the first release that has it. Where two
/// releases could be the first, the later is listed.
const INTRODUCED: [(&str, Release); 11] = [
    ("HcommThreadJoin", Release::V9_1Beta),
    ("HcclThreadResGetInfo", Release::V9_1Beta),
    ("HcclCommGetStatus", Release::V9_1Beta),
    ("HcclConfigGetInfo", Release::V9_1Beta),
    ("HcommSetNotifyWaitTimeOut", Release::V9_1),
    ("HcommThreadResAcquireTimeOut", Release::V9_1),
    ("HcommBatchTransferOnThread", Release::V9_1),
    ("HcclThreadAcquireWithConfig", Release::V9_1),
    ("HcclGroupStatusGet", Release::V9_1),
    ("ReportPredefinedErrMsgForC", Release::V9_1),
    ("HcommChannelDrainOnThread", Release::V9_2),
];

/// Whether `release` lacks `function`, which a later one has.
pub fn lacks(release: Release, function: &str) -> bool {
    INTRODUCED.iter().any(|&(name, first)| name == function && release < first)
}
