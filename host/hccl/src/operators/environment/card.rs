//! The variables that matter only on a card, or on the stand-in.

use std::sync::LazyLock;

use oxccl_shared::chip::Network;

use super::{BadVariable, Variables, bad_variable, variable};
use crate::operators::boundary::Outcome;

/// `HCCL_MULTI_QP_THRESHOLD`, when it is not set.
const THRESHOLD_KIB: u64 = 512;

/// What the environment asks of the Ascend platform.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    /// `OXCCL_FORCE_KERNEL`.
    pub ignores_mode: bool,
    /// `OXCCL_KERNEL_MESSAGES`.
    pub sees_groups: Option<bool>,
    /// HCCL's variables for the links.
    pub network: Network,
}

/// Those variables, as they were when first needed.
pub fn card() -> Outcome<Card> {
    static PARSED: LazyLock<Result<Card, BadVariable>> = LazyLock::new(|| {
        let variables = Variables(variable);
        Ok(Card {
            ignores_mode: variables.switch("OXCCL_FORCE_KERNEL")?.unwrap_or(false),
            sees_groups: variables.switch("OXCCL_KERNEL_MESSAGES")?,
            network: network(&variables),
        })
    });
    PARSED.as_ref().copied().map_err(bad_variable)
}

/// These are the vendor's to check.
pub(super) fn network(variables: &Variables<impl Fn(&str) -> Option<String>>) -> Network {
    let number = |name| variables.get(name).and_then(|text| text.parse::<u64>().ok());
    let is_off = |text: String| text.eq_ignore_ascii_case("true");
    let threshold = number("HCCL_MULTI_QP_THRESHOLD").unwrap_or(THRESHOLD_KIB);
    Network {
        has_roce_between_modules: number("HCCL_INTRA_ROCE_ENABLE") == Some(1),
        lacks_hccs_between_servers: variables.get("HCCL_INTER_HCCS_DISABLE").is_some_and(is_off),
        longest_ordered_write: (number("HCCL_RDMA_QPS_PER_CONNECTION") > Some(1))
            .then(|| threshold.saturating_mul(1024)),
    }
}
