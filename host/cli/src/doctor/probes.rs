//! What the kernel assumes of a card, each with calls that would show it to be false.
//!
//! A probe has the name of the `OXCCL_BREAK` that makes the stand-in fail it.

use std::time::Duration;

use oxccl::DataType::{Bf16, Fp16, Fp32, Int8, Int16, Int32, Int64};
use oxccl::Operation::*;
use oxccl::{DataType, Operation};
use oxccl_shared::chip::Chip;
use oxccl_verify::{Case, Rounding};
use strum::VariantArray;

use crate::npu::Provider;

/// What one process on one host cannot try, or should not do to a card.
pub const NOT_PROBED: &str = "RoCE and other links between servers, ranks that disagree about a \
                              call, suspension, profiling, and signed packages.";

/// The user's settings that would change which primitives a probe uses.
pub const CLEARED: [&str; 4] =
    ["HCCL_ALGO", "HCCL_DETERMINISTIC", "OXCCL_ALGORITHM", "OXCCL_REDUCE_IN_TRANSIT"];

/// So that every call runs the kernel. No probe opens a group.
pub const FORCED: [(&str, &str); 2] = [("OXCCL_FORCE_KERNEL", "1"), ("OXCCL_KERNEL_MESSAGES", "1")];

type Calls = Vec<(Provider, Case)>;

#[derive(Debug)]
pub struct Probe {
    pub name: &'static str,
    pub assumption: &'static str,
    /// The chips on which the kernel assumes it.
    pub chips: &'static [Chip],
    pub most_devices: u32,
    pub variables: &'static [(&'static str, &'static str)],
    /// The calls for so many ranks. They are all queued before any is waited for.
    pub calls: fn(u32) -> Calls,
    /// How late rank 0 makes the last of them.
    pub delay: Duration,
}

/// Most probes need one link, and so keep apart from what may be wrong with the others.
const ON_A_PAIR: Probe = Probe {
    name: "",
    assumption: "",
    chips: Chip::VARIANTS,
    most_devices: 2,
    variables: &[],
    calls: |_| Vec::new(),
    delay: Duration::ZERO,
};

/// Elements in a block: not a whole number of any unit that hardware moves.
const COUNT: usize = 10_007;

/// Makes no call. It comes first, to show that there are so many devices.
pub static JOINING: Probe = Probe { name: "devices", most_devices: u32::MAX, ..ON_A_PAIR };

/// Each relies only on those before it.
pub static PROBES: [Probe; 13] = [
    Probe {
        name: "package",
        assumption: "The driver takes the package, and the kernel loads and signals a peer",
        calls: |size| ours([exact(Barrier, size, 0)]),
        ..ON_A_PAIR
    },
    Probe {
        name: "read",
        assumption: "A kernel can read a peer's HCCL buffer into the caller's output",
        calls: |size| ours([exact(AllGather, size, COUNT)]),
        ..ON_A_PAIR
    },
    Probe {
        name: "links",
        assumption: "Each link in the rank graph gives a channel, PCIE and SIO as HCCS",
        most_devices: u32::MAX,
        variables: &[("OXCCL_ALGORITHM", "mesh")],
        calls: |size| ours([exact(AllGather, size, COUNT)]),
        ..ON_A_PAIR
    },
    Probe {
        name: "local_reduce",
        assumption: "A kernel can reduce within its device",
        variables: &[("OXCCL_ALGORITHM", "ring"), ("OXCCL_REDUCE_IN_TRANSIT", "0")],
        calls: |size| ours([exact(AllReduce, size, COUNT)]),
        ..ON_A_PAIR
    },
    Probe {
        name: "read_reduce",
        assumption: "A read can reduce as it goes",
        variables: &[("OXCCL_ALGORITHM", "ring"), ("OXCCL_REDUCE_IN_TRANSIT", "1")],
        calls: |size| ours([exact(AllReduce, size, COUNT)]),
        ..ON_A_PAIR
    },
    Probe {
        name: "rounding",
        assumption: "Sums of floats round to nearest, as in IEEE 754",
        calls: |size| ours([Fp32, Fp16, Bf16].map(|of| sum(of, size))),
        ..ON_A_PAIR
    },
    Probe {
        name: "overflow",
        assumption: "Sums of integers wrap",
        calls: |size| ours([Int8, Int16, Int32].map(|of| sum(of, size))),
        ..ON_A_PAIR
    },
    Probe {
        name: "join",
        assumption: "After it joins a thread, a kernel sees that thread's data",
        chips: &[Chip::Ascend950],
        calls: |size| ours([1, 2].map(|seed| Case { seed, ..sum(Int64, size) })),
        ..ON_A_PAIR
    },
    Probe {
        name: "batch",
        assumption: "Messages to and from one peer do not disturb each other",
        variables: &[("HCCL_BUFFSIZE", "1")],
        calls: |size| ours([exact(BatchSendReceive, size, 100 * COUNT)]),
        ..ON_A_PAIR
    },
    Probe {
        name: "late_peer",
        assumption: "A wait lasts as many seconds as it is given",
        calls: |size| ours([1, 2].map(|seed| Case { seed, ..exact(AllGather, size, COUNT) })),
        delay: Duration::from_secs(3),
        ..ON_A_PAIR
    },
    Probe {
        name: "queue",
        assumption: "A thread's queue takes the tasks of a long call",
        // The small buffer cuts the call into many chunks.
        variables: &[("HCCL_BUFFSIZE", "1"), ("OXCCL_REDUCE_IN_TRANSIT", "0")],
        calls: |size| ours([exact(Barrier, size, 0), exact(AllReduce, size, 16 << 20)]),
        delay: Duration::from_secs(1),
        ..ON_A_PAIR
    },
    Probe {
        name: "stack",
        assumption: "The AICPU's stack is deep enough for each operation",
        most_devices: u32::MAX,
        calls: |size| {
            let all = [AllReduce, Reduce, Broadcast, ReduceScatter, Scatter, AllToAll, AllToAllV];
            ours(all.map(|operation| exact(operation, size, COUNT)))
        },
        ..ON_A_PAIR
    },
    Probe {
        name: "sharing",
        assumption: "The kernel and the vendor's operators can take turns on a communicator",
        most_devices: u32::MAX,
        calls: |size| {
            // On an A3, scatter is the one operator of the vendor's that uses the kernel's channels.
            let operations =
                [AllReduce, AllReduce, AllGather, Scatter, Scatter, AllGather, AllReduce];
            let providers = [Provider::Oxccl, Provider::Vendor].into_iter().cycle();
            let case = |(seed, operation)| Case { seed, ..exact(operation, size, COUNT) };
            providers.zip((0..).zip(operations).map(case)).collect()
        },
        ..ON_A_PAIR
    },
];

fn ours(cases: impl IntoIterator<Item = Case>) -> Calls {
    cases.into_iter().map(|case| (Provider::Oxccl, case)).collect()
}

/// Floats whose sums are exact, in any order and with any rounding.
fn exact(operation: Operation, size: u32, count: usize) -> Case {
    Case { rounding: Rounding::Never, ..Case::new(operation, size, count) }
}

/// Values whose sums round or overflow. Two ranks' have only one order.
fn sum(data_type: DataType, size: u32) -> Case {
    Case { data_type, rounding: Rounding::EachStep, ..Case::new(AllReduce, size, COUNT) }
}
