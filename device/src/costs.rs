//! What moving data costs. The selector prices routes by it, and the verifier simulates them.

/// Who shares a link's bandwidth.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sharing {
    /// Nobody: each pair of ranks has a wire.
    Pair,
    /// A rank's transfers, as it has one port.
    Rank,
    /// The transfers of all ranks of a server, as it has one NIC.
    Server,
}

/// What it costs to cross one kind of link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// Seconds for a step with one peer: from the start of a record until its notify is set.
    pub latency: f64,
    /// Seconds for which a record keeps its lane busy, and so for each further peer of a step.
    pub message: f64,
    /// Bytes a second, each way.
    pub bandwidth: f64,
    /// Who shares the bandwidth.
    pub sharing: Sharing,
}

/// What a machine's tasks cost. No figure is negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    /// Links inside a module, between the modules of a pod, and between pods. A second rail costs
    /// as much as a link between pods.
    pub links: [Link; 3],
    /// Bytes a second of a local copy.
    pub copy: f64,
    /// Bytes a second of a local reduction of two operands.
    pub reduce: f64,
}
