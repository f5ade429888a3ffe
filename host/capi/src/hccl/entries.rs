//! The operators' C entries.

use oxccl_operators::types::*;
use oxccl_operators::{each_operator, entries};

use super::launch::Cpu;
use crate::boundary::exports;

/// What runs an operator under `OXCCL_SOC`.
#[allow(dead_code)]
type OnChip = Cpu;

macro_rules! public {
    ((); $([$($name:ident($($argument:ident: $type:ty),*) $body:block)*])*) => {
        exports! { HcclResult, "oxccl_";
            $($(fn $name($($argument: $type),*) {
                // SAFETY: see the crate.
                unsafe { entries::$name::<Cpu>($($argument),*) }
            })*)*
        }
    };
}

each_operator!(public, ());
